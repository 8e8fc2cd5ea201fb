"""Data sets, task streams and episodes."""

from caml.data.arrays import Arrays
from caml.data.datasets.cifar import Cifar100
from caml.data.datasets.image_directory import ImageFolder
from caml.data.datasets.mnist import Mnist
from caml.data.datasets.omniglot import Omniglot
from caml.data.datasets.sines import Sines
from caml.data.datasets.table import TableFile
from caml.data.datasets.text import TextFiles

__all__ = [
    "Arrays",
    "Cifar100",
    "ImageFolder",
    "Mnist",
    "Omniglot",
    "Sines",
    "TableFile",
    "TextFiles",
]
