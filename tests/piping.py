"""A small dataset and a pipeline, which the tests of transforms share."""

import numpy as np
import torch

from emnist_io import Loader, open_dataset
from emnist_io import transforms as T

IMAGES = np.random.default_rng(0).integers(1, 256, (40, 1, 12, 18), np.uint8)
PLAIN = torch.tensor(IMAGES) / 255


def augment(t=T):
    steps = [t.RandomAffine(30, (0.2, 0.2), (0.8, 1.2)), t.RandomApply([t.ColorJitter(0.5)]), t.ToTensor()]
    return t.Compose([*steps, t.Normalize([0.5], [0.3]), t.RandomErasing()])


def opened(transform, images=IMAGES, **options):
    return open_dataset(images, labels=np.arange(len(images)), transform=transform, **options)


def images_of(batches):
    return torch.cat([batch[0] for batch in batches])


def slow_steps(dataset):
    return [line.split(":")[0].strip() for line in Loader(dataset).explain().splitlines() if "a sample at a" in line]
