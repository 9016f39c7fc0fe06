"""Train on EMNIST from HDF5 under Lightning, and see how long the model waits for data.

emnist-io convert emnist-balanced-train.csv train.h5
python examples/emnist_lightning.py train.h5
"""

import argparse

import lightning
import torch
from torch import nn

from emnist_io import Loader, open_dataset
from emnist_io import transforms as T
from emnist_io.lightning import ThroughputProfiler


class Classifier(lightning.LightningModule):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 256), nn.ReLU(), nn.Linear(256, classes))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        images, labels = batch
        return nn.functional.cross_entropy(self.layers(images), labels)

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        images, labels = batch
        self.log("accuracy", (self.layers(images).argmax(1) == labels).float().mean())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("path")
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()

    normalize = T.Compose([T.ToTensor(), T.Normalize(0.17, 0.33)])
    augment = T.Compose([T.RandomAffine(10, translate=(0.1, 0.1)), normalize])
    dataset = open_dataset(args.path)
    rows = torch.randperm(len(dataset), generator=torch.Generator().manual_seed(0)).tolist()
    held_out = len(rows) // 10
    train_set = torch.utils.data.Subset(dataset.with_transform(augment), rows[held_out:])
    val_set = torch.utils.data.Subset(dataset.with_transform(normalize), rows[:held_out])

    profiler = ThroughputProfiler(picture="profile.png")
    trainer = lightning.Trainer(max_epochs=args.epochs, devices=1, callbacks=[profiler])
    trainer.fit(Classifier(len(dataset.classes)), Loader(train_set, 128, shuffle=True), Loader(val_set, 512))
    print(f"validation accuracy {trainer.callback_metrics['accuracy']:.1%}")


if __name__ == "__main__":
    main()
