"""Learners of an encoder ("Is Fast Adaptation All You Need?", Javed et al., 2019)."""

from caml.representation.base import RepresentationLearner
from caml.representation.meta_learners import MAML, MRCL, MRCLInitialisation, Prototypes
from caml.representation.supervised import SRNN, Pretraining, Scratch

__all__ = [
    "MAML",
    "MRCL",
    "SRNN",
    "MRCLInitialisation",
    "Pretraining",
    "Prototypes",
    "RepresentationLearner",
    "Scratch",
]
