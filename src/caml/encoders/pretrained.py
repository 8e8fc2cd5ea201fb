"""A pretrained encoder, frozen, which takes pictures of any size and caches their features."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image

from caml.data.examples import Examples
from caml.data.scaling import InputSpec
from caml.encoders.feature_cache import compute_keys, load_cached_features
from caml.encoders.frozen import FixedLengthEncoder
from caml.encoders.precision import select_precision, use_encoding_mode
from caml.encoders.timm_network import TimmEncoder
from caml.errors import InputError, SettingWarning, check_size, emit_warning
from caml.io.images.decoding import open_image, read_images_into, to_image
from caml.models.placement import get_input_template
from caml.preprocessing.base import SQUARED_LENGTH
from caml.seeds import Purpose, use_seed

BATCH_PIXELS = 8 * 224**2
LENGTH = SQUARED_LENGTH**0.5


@dataclass
class PretrainedEncoder(FixedLengthEncoder):
    module: TimmEncoder

    @classmethod
    def from_name(
        cls,
        name: str,
        size: int | None,
        weights: str | None,
        blocks: int | None = None,
        crop: float | None = None,
    ) -> Self:
        with use_seed(0, Purpose.WEIGHTS):
            module = TimmEncoder.load_pretrained(name, size, weights, LENGTH, blocks, crop)
        if blocks and not module.blocks:
            emit_warning(f"encoder_blocks has no effect on {name}", SettingWarning)
        shape = tuple(module.preprocessing["input_size"])
        try:
            width = module(torch.zeros(1, *shape)).shape[1]
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"encoder_size={shape[1]} does not suit {name}: {error}") from error
        digest = hashlib.sha256(json.dumps([name, module.preprocessing]).encode())
        for values in module.state_dict().values():
            digest.update(values.contiguous().numpy().data)
        settings = {"timm": name, "preprocessing": module.preprocessing, "width": width}
        spec = InputSpec(shape, divisor=(1.0,), windows=(), any_size=True)
        return cls(
            settings | {"blocks": module.blocks, "digest": digest.hexdigest()[:16]}, spec, module
        )

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        settings = state["model"]
        with use_seed(0, Purpose.WEIGHTS):
            module = TimmEncoder(
                settings["timm"], settings["preprocessing"], LENGTH, settings["blocks"]
            )
        module.load_state_dict(state["weights"])
        return cls(settings, InputSpec(**state["spec"]), module)

    @property
    def digest(self) -> str:
        return self.settings["digest"]

    @property
    def precision(self) -> str:
        return select_precision(self.module)

    def features(self, examples: Examples, exact: bool = False, store: bool = True) -> np.ndarray:
        """Only a batch of pictures is in memory at a time."""
        rows, width = examples.rows, self.settings["width"]
        check_size(4 * len(rows) * width, f"the features of {len(rows):,} images")
        template = get_input_template(self.module)
        narrow = self.uses_bfloat16(exact)

        def encode_batch(indices: list[int]) -> np.ndarray:
            pixels = torch.from_numpy(self.read_images(examples[np.array(indices)])).to(template)
            with use_encoding_mode(self.module, narrow):
                return self.module.compute_parts(pixels).numpy(force=True)

        digests = self.compute_cache_keys(examples, exact)
        batch = max(1, BATCH_PIXELS // (self.spec.shape[1] * self.spec.shape[2]))
        features = load_cached_features(
            self.digest, digests, width, self.module.trailing_width, encode_batch, batch, store
        )
        features *= self.module.scale
        return features

    def compute_cache_keys(self, examples: Examples, exact: bool = False) -> list[bytes]:
        # The windows say how a file of more than 8 bits becomes pixels.
        narrow = self.uses_bfloat16(exact)
        return compute_keys(("parts", narrow, self.spec.windows, examples.raw.shape[1:]), examples)

    def read_images(self, examples: Examples) -> np.ndarray:
        """As bytes, resized and cropped for the network."""
        images = np.empty((len(examples), *self.spec.shape), np.uint8)
        pictures = list(examples.raw[examples.rows])
        read_images_into(images, pictures, self._load_cropped_image, show_progress=False)
        return images

    def _load_cropped_image(self, picture: Path | np.ndarray) -> np.ndarray:
        image: Image.Image
        if isinstance(picture, Path):
            image = open_image(picture, max(self.spec.shape) // 2, self.spec.windows, strict=True)
        else:
            image = to_image(picture)
        return self.module.crop_image(image)
