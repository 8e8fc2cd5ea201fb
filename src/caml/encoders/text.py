"""The base class of frozen text encoders, and the one that needs no weights."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from sklearn.feature_extraction.text import HashingVectorizer
from torch import Tensor, nn

from caml.data.examples import Examples
from caml.data.scaling import InputSpec
from caml.encoders.frozen import FixedLengthEncoder
from caml.errors import DataWarning, check_size, emit_warning
from caml.preprocessing.base import SQUARED_LENGTH

LENGTH = SQUARED_LENGTH**0.5
MAX_CHARACTERS = 20_000  # of a text, under `NgramEncoder`
# The arguments of scikit-learn's HashingVectorizer, beside `n_features`.
VECTORIZER = {
    "analyzer": "char_wb",
    "ngram_range": (2, 5),
    "norm": None,
    "strip_accents": "unicode",
}


def create_text_spec() -> InputSpec:
    return InputSpec((), divisor=(1.0,), pixels=False, spatial=False, any_size=True, text={})


@dataclass
class TextEncoder(FixedLengthEncoder):
    """Its examples are strings."""

    def describe_export(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Examples of the inputs of `module` by name, and the metadata for computing them."""
        raise NotImplementedError


class _CountScaling(nn.Module):
    def forward(self, counts: Tensor) -> Tensor:
        return LENGTH * nn.functional.normalize(counts.sign() * counts.abs().sqrt())


@dataclass
class NgramEncoder(TextEncoder):
    """Hashed counts of the character n-grams within words. It needs no download."""

    @classmethod
    def create(cls, width: int) -> Self:
        settings = {"ngrams": VECTORIZER, "width": width}
        return cls(settings, create_text_spec(), _CountScaling())

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(state["model"], InputSpec(**state["spec"]), _CountScaling())

    def compute_flops(self, example_count: int) -> int:
        return 0

    def features(self, examples: Examples, exact: bool = False, store: bool = True) -> np.ndarray:
        texts, width = examples.raw[examples.rows], self.settings["width"]
        check_size(4 * len(texts) * width, f"the features of {len(texts):,} texts")
        report_truncation(
            sum(len(text) > MAX_CHARACTERS for text in texts), f"{MAX_CHARACTERS:,} characters"
        )
        vectorizer = HashingVectorizer(
            n_features=width, dtype=np.float32, **self.settings["ngrams"]
        )
        counts = vectorizer.transform(text[:MAX_CHARACTERS] for text in texts).toarray()
        return self.module(torch.from_numpy(counts)).numpy()

    def describe_export(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        width = self.settings["width"]
        arguments = self.settings["ngrams"] | {"n_features": width}
        return {"counts": torch.ones(2, width)}, {
            "hashing_vectorizer": arguments,
            "max_characters": MAX_CHARACTERS,
        }


def report_truncation(count: int, limit: str) -> None:
    if count:
        emit_warning(f"{count:,} texts are longer than {limit}, and were truncated", DataWarning)
