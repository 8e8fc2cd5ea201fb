"""Restoring what torch and Lightning change for the whole process during a run."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from caml.seeds import GLOBAL_GENERATOR_LOCK

LIGHTNING_PACKAGES = ("pytorch_lightning", "lightning_fabric")
_CUBLAS_VARIABLE = "CUBLAS_WORKSPACE_CONFIG"


@contextmanager
def use_threads(thread_count: int | None) -> Iterator[None]:
    """None leaves torch's number of threads as it is."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count or previous_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


@contextmanager
def preserve_process_state() -> Iterator[None]:
    """Runs in several threads take turns, since they would share this state."""
    with GLOBAL_GENERATOR_LOCK, use_threads(None):
        cudnn_benchmark = torch.backends.cudnn.benchmark
        is_deterministic = torch.are_deterministic_algorithms_enabled()
        warns_only = torch.is_deterministic_algorithms_warn_only_enabled()
        levels = {name: logging.getLogger(name).level for name in LIGHTNING_PACKAGES}
        cublas_config = os.environ.get(_CUBLAS_VARIABLE)
        gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        try:
            with (
                torch.random.fork_rng(gpus),
                torch.inference_mode(False),
                warnings.catch_warnings(),
            ):
                yield
        finally:
            torch.backends.cudnn.benchmark = cudnn_benchmark
            # Only after a change, because the call imports torch's compiler, which takes a second.
            if (is_deterministic, warns_only) != (
                torch.are_deterministic_algorithms_enabled(),
                torch.is_deterministic_algorithms_warn_only_enabled(),
            ):
                torch.use_deterministic_algorithms(is_deterministic, warn_only=warns_only)
            for name, level in levels.items():
                logging.getLogger(name).setLevel(level)
            os.environ.pop(_CUBLAS_VARIABLE, None)
            os.environ.update({} if cublas_config is None else {_CUBLAS_VARIABLE: cublas_config})
