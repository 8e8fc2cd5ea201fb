"""Defaults for Hydra's launchers, and the set-up of their workers."""

import json
import os
import signal
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from omegaconf import DictConfig, OmegaConf, flag_override

from caml.config.overrides import wrap_text_in_quotes

MAX_TIMEOUTS = 100
_parent_locks: dict[Path, BinaryIO] = {}


def configure_launcher(config: DictConfig) -> None:
    """Fill in the launcher's settings that the user has not chosen."""
    hydra = config.hydra
    with flag_override(hydra, ["readonly", "struct"], False):
        # Each job is composed again from the overrides, and must get the same launcher.
        for key, value in _get_launcher_defaults(config).items():
            OmegaConf.update(hydra.launcher, key, value)
            hydra.overrides.hydra.append(f"++hydra.launcher.{key}={json.dumps(value)}")
        if _get_launcher_name(hydra) == "RayLauncher":
            # A cluster's workers have neither our working directory nor our environment.
            variables = [name for name in ("CAML_DATA_DIR", "CAML_CACHE_DIR") if name in os.environ]
            hydra.overrides.hydra += [
                wrap_text_in_quotes(f"hydra.sweep.dir={Path(hydra.sweep.dir).absolute()}"),
                f"hydra.job.env_copy=[{','.join([*hydra.job.env_copy, *variables])}]",
            ]


def _get_launcher_defaults(config: DictConfig) -> dict[str, int]:
    hydra, launcher, defaults = config.hydra, config.hydra.launcher, {}
    kind = _get_launcher_name(hydra)
    if kind == "RayLauncher":
        address = launcher.ray.init.get("address") or os.environ.get("RAY_ADDRESS", "local")
        is_remote = address != "local"
        if "num_gpus" not in launcher.ray.remote and _should_request_gpu(config, is_remote):
            defaults["ray.remote.num_gpus"] = 1
    elif kind in ("LocalLauncher", "SlurmLauncher"):
        requests = ("gpus_per_node", "gpus_per_task", "gres")
        has_request = any(launcher.get(key) is not None for key in requests)
        if not has_request and _should_request_gpu(config, is_remote=kind == "SlurmLauncher"):
            defaults["gpus_per_node"] = 1
        is_overridden = "max_num_timeout=" in " ".join(hydra.overrides.hydra)
        if launcher.get("max_num_timeout") == 0 and not is_overridden:
            defaults["max_num_timeout"] = MAX_TIMEOUTS
    return defaults


def lock_parent_file(path: Path) -> None:
    """Lock a file until this process exits, in whatever way."""
    if sys.platform != "win32":
        import fcntl

        path.parent.mkdir(parents=True, exist_ok=True)
        _parent_locks[path] = path.open("wb")
        fcntl.flock(_parent_locks[path], fcntl.LOCK_EX)


def prepare_worker(hydra: DictConfig, parent_lock_path: Path) -> None:
    kind = _get_launcher_name(hydra)
    if kind == "RayLauncher":
        with suppress(OSError):
            os.chdir(hydra.runtime.cwd)
    if kind == "LocalLauncher":
        # Submitit ignores SIGTERM, and relies on Slurm to follow it with the signal that requeues.
        requeue = "SIG" + os.environ.get("SUBMITIT_PREEMPT_SIGNAL", "USR2")
        signal.signal(signal.SIGTERM, signal.getsignal(signal.Signals[requeue]))
    # Ray ends a driver's tasks by itself, and Slurm's jobs are meant to outlive their shell.
    if kind in ("JoblibLauncher", "LocalLauncher") and parent_lock_path not in _parent_locks:
        _start_parent_watchdog(parent_lock_path)


@cache
def _start_parent_watchdog(parent_lock_path: Path) -> None:
    def wait_for_parent_exit() -> None:
        import fcntl

        with suppress(OSError), parent_lock_path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            os._exit(1)

    if sys.platform != "win32":
        threading.Thread(target=wait_for_parent_exit, daemon=True).start()


def _get_launcher_name(hydra: DictConfig) -> str:
    return str(hydra.launcher._target_).rpartition(".")[2]


def _should_request_gpu(config: DictConfig, is_remote: bool) -> bool:
    """Never request a GPU from a machine without one: the job would hang without a message."""
    if config.trainer.accelerator not in ("cuda", "gpu", "auto"):
        return False
    import torch

    return torch.cuda.is_available() or (is_remote and config.trainer.accelerator != "auto")
