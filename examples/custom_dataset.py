"""Train on a custom dataset, from a CSV file with the columns path and label.

python examples/custom_dataset.py leaves/train.csv
"""

import argparse
import csv

import torch
from torch import nn
from torch.utils.data import Dataset

from emnist_io import Loader, open_dataset
from emnist_io import transforms as T  # torchvision's work too


class Leaves(Dataset[tuple[str, int]]):
    def __init__(self, table: str) -> None:
        with open(table, newline="") as file:
            self.rows = list(csv.DictReader(file))
        self.classes = sorted({row["label"] for row in self.rows})

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[str, int]:
        row = self.rows[index]
        # The first changed line: it returns the path, and not self.transform(Image.open(path).convert("RGB")).
        return row["path"], self.classes.index(row["label"])


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("table")
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    transform = T.Compose([T.Resize((64, 64)), T.RandomHorizontalFlip(), T.ToTensor()])
    dataset = open_dataset(Leaves(args.table), transform=transform, mode="RGB")  # the second changed line
    loader = Loader(dataset, batch_size=16, shuffle=True, device=device)
    print(loader.explain())

    features = nn.Sequential(nn.Conv2d(3, 32, 5, stride=2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    model = nn.Sequential(features, nn.Linear(32, len(dataset.classes))).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    for epoch in range(args.epochs):
        correct = 0
        for images, labels in loader:
            scores = model(images)
            optimizer.zero_grad()
            nn.functional.cross_entropy(scores, labels).backward()
            optimizer.step()
            correct += int((scores.argmax(1) == labels).sum())
        print(f"epoch {epoch}: training accuracy {correct / len(dataset):.1%}")


if __name__ == "__main__":
    main()
