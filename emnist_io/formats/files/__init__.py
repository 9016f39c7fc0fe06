"""A file per sample."""

from .folder import Folder, Folders, open_folders, walk, whole_folder
from .partners import Partners, partners_in, stem
from .writer import write

__all__ = ["Folder", "Folders", "Partners", "open_folders", "partners_in", "stem", "walk", "whole_folder", "write"]
