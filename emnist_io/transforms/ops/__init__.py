"""The built-in transforms, with the names and the arguments of torchvision's."""
