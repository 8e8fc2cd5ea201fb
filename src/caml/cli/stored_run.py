"""What the commands that use a stored run share."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from caml.cli.importing import freeze_imports
from caml.cli.launch import import_from_config_dirs
from caml.errors import InputError

if TYPE_CHECKING:
    from caml.inference.files import FilePredictor
    from caml.inference.trained import TrainedRun


def open_run(config: DictConfig, content: str, is_ours: Callable[[bytes], bool]) -> "TrainedRun":
    """Check the arguments first. An output is replaced only if its first bytes look like ours."""
    check_required_settings(config)
    for key in ("probabilities", "as_next"):
        if not isinstance(config.get(key, False), bool):
            raise InputError(f"{key}={config[key]}: that is neither true nor false")
    if not isinstance(config.get("coverage") or 0, int | float):
        raise InputError(f"coverage={config.coverage}: that is not a number")
    output = Path(config.output)
    for path in get_input_paths(config) if "inputs" in config and output.is_file() else ():
        if path.exists() and path.samefile(output):
            raise InputError(f"output={output} is also among inputs=; choose another output=")
    if output.is_file() and output.stat().st_size:
        with output.open("rb") as existing:
            if not is_ours(existing.read(1000)):
                raise InputError(f"output={output} exists and holds something else than {content}")
    return load_configured_run(config)


def check_required_settings(config: DictConfig) -> None:
    for key in sorted(OmegaConf.missing_keys(config)):
        raise InputError(f"{key}= is required; see --help")
    for key in ("task", "class_level"):
        if not isinstance(config.get(key) or 0, int):
            raise InputError(f"{key}={config[key]}: that is not a whole number")


def load_configured_run(config: DictConfig) -> "TrainedRun":
    import_from_config_dirs(HydraConfig.get().runtime.config_sources)  # type: ignore[arg-type]
    with freeze_imports():
        from caml.inference.trained import load_run

    return load_run(config.run)


def get_table_settings(config: DictConfig) -> dict[str, Any]:
    settings: Any = OmegaConf.to_container(config.dataset)
    return settings | {"keep": OmegaConf.to_container(config)["keep"]}  # type: ignore[index,call-overload]


def get_input_paths(config: DictConfig) -> list[Path]:
    return list(map(Path, get_list(config, "inputs")))


def get_list(config: DictConfig, key: str) -> list[Any]:
    """A setting that takes one value or a list of them."""
    value = config[key]
    return list(value) if OmegaConf.is_list(value) else [] if value is None else [value]


def select_message_stream(output: Path) -> TextIO:
    """A pipe may be standard output itself, whose reader expects only the content."""
    return sys.stdout if output.is_file() else sys.stderr


def raise_for_unreadable_images(predictor: "FilePredictor") -> None:
    from caml.io.images.decoding import UnreadableImagesError

    for reason in predictor.unreadable.values():
        print(f"Left out: {reason}", file=sys.stderr)
    if predictor.unreadable:
        raise UnreadableImagesError(predictor.unreadable)
