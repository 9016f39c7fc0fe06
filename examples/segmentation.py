"""Train a small segmentation network on ROOT/images and ROOT/masks, whose files have the same names.

python examples/segmentation.py cells --classes 2
"""

import argparse

import torch
from torch import nn

from emnist_io import Loader, open_dataset
from emnist_io import transforms as T  # torchvision's work too


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("root")
    parser.add_argument("--classes", type=int, default=2, help="a mask has a class number for each pixel")
    parser.add_argument("--epochs", type=int, default=20)
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    # Each transform that moves pixels moves the mask with them.
    transform = T.Compose([T.RandomResizedCrop(64, scale=(0.5, 1)), T.RandomHorizontalFlip(), T.ToTensor()])
    dataset = open_dataset(
        f"{args.root}/images", masks=f"{args.root}/masks", fields=("image", "mask"), mode="RGB", transform=transform
    )
    loader = Loader(dataset, batch_size=8, shuffle=True, device=device)

    model = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, args.classes, 3, padding=1))
    model.to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    for epoch in range(args.epochs):
        correct = 0.0
        for images, masks in loader:
            scores = model(images)
            optimizer.zero_grad()
            nn.functional.cross_entropy(scores, masks.long()).backward()
            optimizer.step()
            correct += float((scores.argmax(1) == masks).float().mean()) * len(images)
        print(f"epoch {epoch}: pixel accuracy {correct / len(dataset):.1%}")


if __name__ == "__main__":
    main()
