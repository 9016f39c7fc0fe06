"""Train a small CNN on CIFAR-10. Only the word Loader differs from a script for torch's DataLoader.

python examples/cifar10.py --epochs 10
"""

import argparse

import torch
from torch import nn
from torchvision import datasets
from torchvision import transforms as T

from emnist_io import Loader


def block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--root", default="data")
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    normalize = T.Compose([T.ToTensor(), T.Normalize((0.49, 0.48, 0.45), (0.25, 0.24, 0.26))])
    augment = T.Compose([T.RandomCrop(32, padding=4), T.RandomHorizontalFlip(), normalize])
    train_set = datasets.CIFAR10(args.root, train=True, download=True, transform=augment)
    test_set = datasets.CIFAR10(args.root, train=False, download=True, transform=normalize)
    train_loader = Loader(train_set, batch_size=128, shuffle=True, device=device)
    test_loader = Loader(test_set, batch_size=512, device=device)

    model = nn.Sequential(block(3, 32), block(32, 64), block(64, 128), nn.Flatten(), nn.Linear(128 * 16, 10))
    model.to(device)
    optimizer = torch.optim.AdamW(model.parameters())

    for epoch in range(args.epochs):
        model.train()
        for images, labels in train_loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()

        model.eval()
        with torch.no_grad():
            correct = sum(int((model(images).argmax(1) == labels).sum()) for images, labels in test_loader)
        print(f"epoch {epoch}: accuracy {correct / len(test_set):.1%}")


if __name__ == "__main__":
    main()
