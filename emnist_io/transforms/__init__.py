"""torchvision's common transforms, under the same names and arguments, for whole batches and without torchvision.

Pass them to a dataset as ``transform=``. torchvision's own objects are recognised there, and become these steps.

A step can also be called directly, on a PIL image, a ``(C, H, W)`` tensor, or a batch of such tensors. Each image of a
batch gets its own random draws, which then come from torch's global generator.
"""

from .base import Compose, RandomApply
from .colour import ColorJitter, Grayscale, RandomErasing
from .conversions import ConvertImageDtype, Normalize, PILToTensor, ToDtype, ToImage, ToTensor
from .crops import CenterCrop, Pad, RandomCrop, RandomHorizontalFlip, RandomVerticalFlip
from .parameters import InterpolationMode
from .resizing import RandomResizedCrop, Resize
from .warps import RandomAffine, RandomRotation

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "ConvertImageDtype",
    "Grayscale",
    "InterpolationMode",
    "Normalize",
    "PILToTensor",
    "Pad",
    "RandomAffine",
    "RandomApply",
    "RandomCrop",
    "RandomErasing",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomVerticalFlip",
    "Resize",
    "ToDtype",
    "ToImage",
    "ToTensor",
]
