"""Recognizes the transforms of torchvision, timm and Albumentations, without importing those libraries."""
