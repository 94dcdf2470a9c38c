"""Feedline: input pipelines that keep accelerators fed."""

from feedline import image, io
from feedline.core.errors import DataError

__all__ = ["DataError", "image", "io"]
