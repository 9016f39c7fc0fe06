"""Fine-tune a ResNet-18 on ROOT/train and ROOT/val with DDP, and resume from the last checkpoint.

torchrun --nproc-per-node 2 examples/finetune_ddp.py pets
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn
from torchvision import models
from torchvision import transforms as T

from emnist_io import Loader, open_dataset


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("root", help="a folder with train/ and val/, each with a folder for each class")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--from-scratch", action="store_true", help="download no weights")
    parser.add_argument("--checkpoint", default="finetune.pt")
    args = parser.parse_args()

    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    weights = models.ResNet18_Weights.DEFAULT
    preset = weights.transforms(crop_size=args.size, resize_size=args.size * 8 // 7)
    augment = T.Compose(
        [T.RandomResizedCrop(args.size), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize(preset.mean, preset.std)]
    )
    train_set = open_dataset(f"{args.root}/train", mode="RGB", transform=augment)
    val_set = open_dataset(f"{args.root}/val", mode="RGB", transform=preset, classes=train_set.classes)
    train_loader = Loader(train_set, batch_size=32, shuffle=True, distributed=True, device=device)
    val_loader = Loader(val_set, batch_size=64, distributed=True, device=device)

    network = models.resnet18(weights=None if args.from_scratch else weights)
    network.fc = nn.Linear(network.fc.in_features, len(train_set.classes))
    model = nn.parallel.DistributedDataParallel(network.to(device))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    first_epoch = 0
    if os.path.exists(args.checkpoint):
        checkpoint = torch.load(args.checkpoint, map_location=device)
        network.load_state_dict(checkpoint["model"])
        optimizer.load_state_dict(checkpoint["optimizer"])
        first_epoch = checkpoint["epoch"] + 1

    for epoch in range(first_epoch, args.epochs):
        model.train()
        train_loader.set_epoch(epoch)
        for images, labels in train_loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()

        model.eval()
        correct = torch.tensor(0, device=device)
        with torch.no_grad():
            for images, labels in val_loader:
                correct += (model(images).argmax(1) == labels).sum()
        dist.all_reduce(correct)  # No sample is repeated, so the sum is exact.
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: accuracy {correct / len(val_set):.1%}")
            checkpoint = {"model": network.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}
            torch.save(checkpoint, args.checkpoint)

    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
