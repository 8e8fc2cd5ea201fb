"""Finding the encoder that a run names. Its library is slow to import, so it waits until needed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from caml.config.schema import HF, NGRAMS, PATCHES, TIMM, RunConfig
from caml.data.examples import Examples
from caml.data.stream import TaskStream
from caml.encoders.frozen import FrozenEncoder
from caml.encoders.text import NgramEncoder
from caml.errors import InputError
from caml.models import PatchEncoder
from caml.seeds import Purpose, generate_torch_seed

FITTED_IMAGES = 500


def load_configured_encoder(config: RunConfig) -> FrozenEncoder | None:
    """One that exists before the data is read, and says how to read it."""
    if not config.encoder or config.encoder == PATCHES:
        return None
    if config.encoder == NGRAMS:
        assert config.encoder_features
        return NgramEncoder.create(config.encoder_features)
    if config.encoder.startswith(HF):
        from caml.encoders.sentences import SentenceEncoder

        return SentenceEncoder.from_name(config.encoder.removeprefix(HF))
    if not config.encoder.startswith(TIMM):
        return FrozenEncoder.from_run(config.encoder)
    from caml.encoders.pretrained import PretrainedEncoder

    options = (
        config.encoder_size,
        config.encoder_weights,
        config.encoder_blocks,
        config.encoder_crop,
    )
    return PretrainedEncoder.from_name(config.encoder.removeprefix(TIMM), *options)


def adapt_configured_encoder(
    config: RunConfig, encoder: FrozenEncoder, stream: TaskStream, has_classes: bool
) -> None:
    """On the first task, if the settings ask for it."""
    if not config.encoder_epochs:
        if config.encoder_lr:
            raise InputError("encoder_lr needs encoder_epochs")
        return
    if not has_classes:
        raise InputError("encoder_epochs needs classes; regression has none")
    from caml.encoders.adaptation import adapt_encoder
    from caml.encoders.pretrained import PretrainedEncoder

    assert isinstance(encoder, PretrainedEncoder)
    encoder.spec, first_task = stream.spec, stream.tasks[0].train
    adapt_encoder(encoder, first_task, config.encoder_epochs, config.encoder_lr, config.seed)


def fit_patch_encoder(config: RunConfig, parts: Sequence[Examples]) -> FrozenEncoder | None:
    """One that is fitted on the first of the `parts` images."""
    if config.encoder != PATCHES or not config.encoder_features:
        return None
    spec, first = parts[0].spec, list[np.ndarray]()
    for part in parts:
        if capacity := FITTED_IMAGES - sum(map(len, first)):
            first.append(part[:capacity].inputs())
    images = torch.from_numpy(np.concatenate(first))
    module = PatchEncoder(spec.shape, config.encoder_features)
    if len(images) < 2:
        raise InputError("encoder=patches is fitted on the first images, and needs more than one")
    module.fit(
        images,
        torch.Generator().manual_seed(generate_torch_seed(config.seed, Purpose.WEIGHTS, 1)),
    )
    settings = {"_target_": "caml.models.PatchEncoder", "features": config.encoder_features}
    return FrozenEncoder(settings, spec, module)


def restore_encoder(state: dict[str, Any]) -> FrozenEncoder:
    if "ngrams" in state["model"]:
        return NgramEncoder.from_state(state)
    if "hf" in state["model"]:
        from caml.encoders.sentences import SentenceEncoder

        return SentenceEncoder.from_state(state)
    if "timm" not in state["model"]:
        return FrozenEncoder.from_state(state)
    from caml.encoders.pretrained import PretrainedEncoder

    return PretrainedEncoder.from_state(state)
