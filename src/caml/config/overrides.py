"""From overrides as they are typed to a composed config."""

import argparse
import os
import re
import sys
import threading
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import yaml
from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from omegaconf import DictConfig

from caml.config.schema import TIMM, register_timm_model

TEXT_SETTINGS = {
    "baseline",
    "best_of",
    "data_dir",
    "dataset.date_format",
    "dataset.delimiter",
    "dataset.decimal",
    "dataset.label",
    "dataset.path",
    "dataset.test_path",
    "dataset.task",
    "dataset.time",
    "delete_classes",
    "delete_examples",
    "encoder",
    "encoder_weights",
    "from_run",
    "hydra.run.dir",
    "hydra.sweep.dir",
    "inputs",
    "model.weights",
    "output",
    "relabel",
    "rename",
    "resume",
    "run",
    "runs",
}
# These take one name, or a [list,of,them].
LIST_SETTINGS = {
    "dataset.categories",
    "dataset.class_order",
    "dataset.ignore",
    "dataset.missing",
    "delete_classes",
    "delete_examples",
    "inputs",
    "keep",
    "relabel",
    "columns",
    "methods",
    "names",
}
_composing = threading.Lock()


def get_override_key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def compose_run(arguments: Sequence[str]) -> tuple[DictConfig, list[str]]:
    """What `caml-train` would make of the arguments, and the overrides among them."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--config-dir", "-cd", type=lambda directory: Path(directory).resolve())
    options, overrides = parser.parse_known_args(arguments)
    overrides, search = [prepare_override(override) for override in overrides], []
    if options.config_dir:
        search = [
            prepare_override(f"hydra.searchpath=[{join_quoted([f'file://{options.config_dir}'])}]")
        ]
        if str(options.config_dir) not in sys.path:
            sys.path.append(str(options.config_dir))
    with _composing:
        # The caller may be a Hydra application itself.
        callers, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None
        try:
            with initialize_config_module("caml.conf"):
                composed = compose("train", [*overrides, *search], return_hydra_config=True)
        finally:
            GlobalHydra.instance().hydra = callers
    return composed, list(composed.hydra.overrides.task)


def prepare_override(argument: str, sweeping: bool = False) -> str:
    """As Hydra needs it. A search path that is given comes after the presets' folders."""
    if get_override_key(argument) == "model":
        for choice in re.findall(rf"{TIMM}[\w.-]+", argument):
            register_timm_model(choice)
    if (theirs := argument.removeprefix("hydra.searchpath=[")) == argument:
        return wrap_text_in_quotes(argument, sweeping)
    ours = yaml.safe_load((files("caml.conf") / "train.yaml").read_bytes())["hydra"]["searchpath"]
    return f"hydra.searchpath=[{join_quoted(ours)}{',' * (theirs != ']')}{theirs}"


def wrap_text_in_quotes(argument: str, sweeping: bool = False) -> str:
    """Hide a path's accents, brackets and equals signs from the override grammar."""
    key, _, value = argument.partition("=")
    if key.lstrip("+") not in TEXT_SETTINGS | LIST_SETTINGS or value in ("", "null", "[]"):
        return argument
    exists = os.path.lexists(value)
    if value[0] + value[-1] in ("''", '""') and not exists:
        return argument
    name = key.lstrip("+")
    is_path = name in ("dataset.path", "dataset.test_path") or not name.startswith(
        ("dataset.", "keep", "columns", "methods", "names")
    )
    if name in LIST_SETTINGS and value[0] + value[-1] == "[]" and not exists:
        lists = re.split(r"\],\s*\[", value[1:-1]) if sweeping else [value[1:-1]]
        return f"{key}=" + ",".join(
            f"[{join_quoted(_split_items(text), is_path)}]" for text in lists
        )
    several = sweeping and not exists and not key.startswith("hydra.")
    return f"{key}={join_quoted(_split_items(value) if several else [value], is_path)}"


def _split_items(text: str) -> list[str]:
    """At commas. An item may be in quotes, which are removed and protect its commas."""
    pattern = r"""\s*(?:'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|([^,]*?))\s*,"""
    matches = re.findall(pattern, text + ",") if text else []
    return [re.sub(r"""\\(['"])""", r"\1", one + other) or plain for one, other, plain in matches]


def join_quoted(texts: Sequence[str], are_paths: bool = True) -> str:
    def format_text(text: str) -> str:
        # "${" in a path that exists is part of its name; elsewhere it is an interpolation.
        text = text.replace("${", "\\${") if os.path.lexists(text) else text
        text = os.path.expanduser(text) if are_paths else text  # noqa: PTH111, which drops a "./"
        return text.rstrip("\\").replace("'", "\\'")

    return ",".join(f"'{format_text(text)}'" for text in texts)
