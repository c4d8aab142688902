"""Spaces hold everything that depends on the kind of input."""

from cnnviz.spaces.base import Space
from cnnviz.spaces.image import Image

__all__ = ["Image", "Space"]
