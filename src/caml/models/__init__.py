"""Classifiers for streams, encoders for representations."""

from caml.models.classifiers import CNN, MLP, PooledResNet, ResNet18
from caml.models.encoders import PaperEncoder, SmallEncoder
from caml.models.patches import PatchEncoder

__all__ = ["CNN", "MLP", "PaperEncoder", "PatchEncoder", "PooledResNet", "ResNet18", "SmallEncoder"]
