"""Building timm's networks, without their classifiers, and loading their weights."""

import difflib
from pathlib import Path
from typing import Any

import timm
import torch

from caml.errors import InputError, is_out_of_memory


def create_network(name: str, size: Any, **options: Any) -> Any:
    settings = timm.models.get_pretrained_cfg(name)
    # Only networks with learned position embeddings are built for a size.
    if size and settings and settings.fixed_input_size:
        options["img_size"] = tuple(size)
    return timm.create_model(name, num_classes=0, **options)


def load_network(name: str, size: Any, weights: str | None, setting: str) -> Any:
    """Build a network with the weights in the file `weights`, or else with those on the hub.

    `setting` is "encoder" or "model", for the messages.
    """
    weights_setting = "encoder_weights" if setting == "encoder" else f"{setting}.weights"
    config: Any = timm.models.get_pretrained_cfg(name)
    if weights and not Path(weights).is_file():
        raise InputError(f"{weights_setting}={weights} is not a file")
    if not (weights or (config and config.has_weights)):
        raise InputError(
            f"{setting}=timm:{name}: timm has no pretrained weights for this model. Choose one "
            f"from huggingface.co/timm, or give your own as {weights_setting}=FILE"
        )
    try:
        with torch.random.fork_rng(devices=[]):
            untrained = dict(create_network(name, size).named_parameters()) if weights else {}
        overlay = {"file": weights, "custom_load": False} if weights else None
        network = create_network(name, size, pretrained=True, pretrained_cfg_overlay=overlay)
        # For a network without its classifier, timm ignores the keys that the file lacks.
        for key, initial in untrained.items():
            if initial.ndim > 1 and initial.std() > 0 and initial.equal(network.get_parameter(key)):
                raise ValueError(f"it has no {key}")
        return network
    except Exception as error:  # the hub's client, timm and the file readers have their own types
        if is_out_of_memory(error):
            raise
        reason = " ".join(str(error).split())[:200]
        if weights:
            raise InputError(
                f"{weights_setting}={weights} does not fit {name}: {reason}"
            ) from error
        address = f"huggingface.co/{config.hf_hub_id}" if config.hf_hub_id else config.url
        raise InputError(
            f"cannot get the weights of {name} ({reason}). Check the connection, or fetch "
            f"them from {address} on another machine and give them as {weights_setting}=FILE"
        ) from error


def check_name(name: str, setting: str) -> None:
    known = [*timm.list_models(), *timm.list_models(include_tags=True)]
    if name not in known:
        close = difflib.get_close_matches(name, known, 3, 0.5)
        hint = f"Did you mean {' or '.join(close)}? " if close else ""
        hint += "The names are listed at huggingface.co/timm"
        raise InputError(f"{setting}=timm:{name}: timm has no such model. {hint}")
