"""Batched versions of torchvision's common transforms, with the same names and arguments. They need no torchvision.

Pass them to a dataset as ``transform=``. torchvision's own objects are recognized there, and replaced by these.

A transform can also be called directly, on a PIL image, a ``(C, H, W)`` tensor, or a batch of such tensors. Each image
of a batch gets its own random parameters, which then come from torch's global generator.
"""

from .ops.color import RGB, ColorJitter, Grayscale
from .ops.containers import Compose, RandomApply, RandomChoice, RandomOrder, Views
from .ops.conversions import ConvertImageDtype, Normalize, PILToTensor, ToDtype, ToImage, ToTensor
from .ops.crops import CenterCrop, Pad, RandomCrop, RandomHorizontalFlip, RandomVerticalFlip
from .ops.distortions import ElasticTransform, RandomPerspective
from .ops.erasing import RandomErasing
from .ops.filters import GaussianBlur, GaussianNoise
from .ops.parameters import InterpolationMode
from .ops.policies import AutoAugment, AutoAugmentPolicy, RandAugment, TrivialAugmentWide
from .ops.random_color import (
    RandomAdjustSharpness,
    RandomAutocontrast,
    RandomEqualize,
    RandomGrayscale,
    RandomInvert,
    RandomPosterize,
    RandomSolarize,
)
from .ops.random_sizes import RandomResize, RandomShortestSize, ScaleJitter
from .ops.resizing import RandomResizedCrop, Resize
from .ops.warps import RandomAffine, RandomRotation

__all__ = [
    "AutoAugment",
    "AutoAugmentPolicy",
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "ConvertImageDtype",
    "ElasticTransform",
    "GaussianBlur",
    "GaussianNoise",
    "Grayscale",
    "InterpolationMode",
    "Normalize",
    "PILToTensor",
    "Pad",
    "RGB",
    "RandAugment",
    "RandomAdjustSharpness",
    "RandomAffine",
    "RandomApply",
    "RandomAutocontrast",
    "RandomChoice",
    "RandomCrop",
    "RandomEqualize",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomInvert",
    "RandomOrder",
    "RandomPerspective",
    "RandomPosterize",
    "RandomResize",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomShortestSize",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Resize",
    "ScaleJitter",
    "ToDtype",
    "ToImage",
    "ToTensor",
    "TrivialAugmentWide",
    "Views",
]
