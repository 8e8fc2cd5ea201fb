"""Continual meta-learning. The names here are imported on first use, since torch is slow to."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from caml.experiment.classifier import Classifier
    from caml.experiment.regressor import Regressor
    from caml.experiment.single import run
    from caml.inference.trained import load_run
    from caml.reporting.frame import read_results

__all__ = ["Classifier", "Regressor", "load_run", "read_results", "run"]

_MODULES = {
    "Classifier": "experiment.classifier",
    "Regressor": "experiment.regressor",
    "load_run": "inference.trained",
    "read_results": "reporting.frame",
    "run": "experiment.single",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'caml' has no attribute {name!r}")
    return getattr(import_module(f"caml.{_MODULES[name]}"), name)
