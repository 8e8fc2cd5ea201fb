"""A pretrained sentence encoder, through sentence-transformers. Its features are cached."""

import hashlib
import json
import logging
import tempfile
from dataclasses import asdict, dataclass
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import transformers
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from caml.data.examples import Examples
from caml.data.scaling import InputSpec
from caml.encoders.feature_cache import compute_keys, load_cached_features
from caml.encoders.precision import select_precision, use_encoding_mode
from caml.encoders.text import LENGTH, TextEncoder, create_text_spec, report_truncation
from caml.errors import InputError, check_size, is_out_of_memory
from caml.models.placement import get_input_template

CPU_BATCH_TOKENS, GPU_BATCH_TOKENS = 1024, 32_768
CACHED_BATCH_SIZE = 256  # texts that are stored at once
MAX_TOKENS = 512  # even if the model takes more, because attention's cost grows with the square
MAX_TOKEN_CHARACTERS = 50  # no more of a text than so many for each token is tokenised


class SentenceNetwork(nn.Module):
    """Concatenates unit vectors: the mean token after a third and after two thirds of the layers,
    and the model's own embedding, with the pooling that belongs to its weights."""

    def __init__(self, model: SentenceTransformer) -> None:
        super().__init__()
        self.model: Any = model.float().requires_grad_(False).eval()
        transformer: Any = model[0].auto_model
        transformer.config.output_hidden_states = True

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        outputs = self.model({"input_ids": input_ids, "attention_mask": attention_mask})
        layers, mask = outputs["all_layer_embeddings"], attention_mask[..., None]
        parts = [(layers[third * (len(layers) - 1) // 3] * mask).sum(1) for third in (1, 2)]
        parts.append(outputs["sentence_embedding"])
        return LENGTH / 3**0.5 * torch.cat([nn.functional.normalize(p.float()) for p in parts], 1)


@dataclass
class SentenceEncoder(TextEncoder):
    module: SentenceNetwork
    mean_token_count: float = 0.0  # of the texts that were last encoded

    @classmethod
    def from_name(cls, name: str) -> Self:
        """`name` is a model on the Hugging Face hub, or a directory."""
        module = _load_network(name)
        pooling = str(list(module.model)[1:])
        digest = hashlib.sha256(json.dumps([pooling, _get_prompt(module)]).encode())
        for values in module.state_dict().values():
            digest.update(values.contiguous().numpy().data)
        tokens = torch.zeros(1, 2, dtype=torch.int64)
        settings = {"hf": name, "width": module(tokens, tokens + 1).shape[1]}
        return cls(settings | {"digest": digest.hexdigest()[:16]}, create_text_spec(), module)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        with tempfile.TemporaryDirectory() as directory:
            for name, content in state["files"].items():
                if (
                    not (path := Path(directory, name))
                    .resolve()
                    .is_relative_to(Path(directory).resolve())
                ):
                    raise InputError(f"the stored encoder is damaged: it has a file {name!r}")
                path.parent.mkdir(parents=True, exist_ok=True)
                content.numpy().tofile(path)
            return cls(state["model"], InputSpec(**state["spec"]), _load_network(directory))

    def get_state(self) -> dict[str, Any]:
        """With the model's own files, which have its tokenizer and its pooling too."""
        with tempfile.TemporaryDirectory() as directory:
            self.module.model.save(directory, create_model_card=False)
            paths = sorted(path for path in Path(directory).rglob("*") if path.is_file())
            files = {
                path.relative_to(directory).as_posix(): torch.from_numpy(np.fromfile(path, "B"))
                for path in paths
            }
        return {"model": self.settings, "spec": asdict(self.spec), "files": files}

    @property
    def precision(self) -> str:
        return select_precision(self.module)

    @property
    def max_token_count(self) -> int:
        return min(MAX_TOKENS, self.module.model.max_seq_length)

    def compute_flops(self, example_count: int) -> int:
        """Of the dense layers, for texts of the mean length."""
        layers = (layer for layer in self.module.modules() if isinstance(layer, nn.Linear))
        return int(
            2
            * sum(layer.weight.numel() for layer in layers)
            * self.mean_token_count
            * example_count
        )

    def features(self, examples: Examples, exact: bool = False, store: bool = True) -> np.ndarray:
        texts, width = examples.raw[examples.rows], self.settings["width"]
        check_size(4 * len(texts) * width, f"the features of {len(texts):,} texts")
        tokens, is_narrow = self._tokenise(texts), self.uses_bfloat16(exact)
        lengths = np.array(list(map(len, tokens)))
        order, self.mean_token_count = lengths.argsort(kind="stable"), float(lengths.mean())

        def encode_batch(indices: list[int]) -> np.ndarray:
            with use_encoding_mode(self.module, is_narrow):
                return self._encode_tokens([tokens[row] for row in order[indices]])

        digests = self.compute_cache_keys(examples[order], exact)
        options = width, 0, encode_batch, CACHED_BATCH_SIZE, store, "texts"
        return load_cached_features(self.settings["digest"], digests, *options)[order.argsort()]

    def compute_cache_keys(self, examples: Examples, exact: bool = False) -> list[bytes]:
        is_narrow = self.uses_bfloat16(exact)
        return compute_keys((is_narrow, self.max_token_count), examples)

    def describe_export(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tokenizer, tokens = self.module.model.tokenizer, torch.ones(2, 5, dtype=torch.int64)
        serialised = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        serialised.enable_truncation(self.max_token_count)
        serialised.enable_padding(pad_id=tokenizer.pad_token_id or 0)
        metadata = {
            "tokenizer": json.loads(serialised.to_str()),
            "prompt": _get_prompt(self.module),
        }
        return {"input_ids": tokens, "attention_mask": tokens.clone()}, metadata

    def _tokenise(self, texts: np.ndarray) -> list[list[int]]:
        limit, prompt = self.max_token_count, _get_prompt(self.module)
        tokenise = partial(self.module.model.tokenizer, truncation=True)
        prepared = [prompt + text[: limit * MAX_TOKEN_CHARACTERS] for text in texts]
        tokens = tokenise(prepared, max_length=limit + 1)["input_ids"]
        long_rows = [row for row, ids in enumerate(tokens) if len(ids) > limit]
        for row in long_rows:
            tokens[row] = tokenise(prepared[row], max_length=limit)["input_ids"]
        report_truncation(len(long_rows), f"the encoder's {limit} tokens")
        return tokens

    def _encode_tokens(self, tokens: list[list[int]]) -> np.ndarray:
        """They are sorted by length, so a batch needs hardly any padding."""
        template, parts = get_input_template(self.module), []
        budget = CPU_BATCH_TOKENS if template.is_cpu else GPU_BATCH_TOKENS
        padding = self.module.model.tokenizer.pad_token_id or 0
        for batch in batched(tokens, max(1, budget // max(1, len(tokens[-1])))):
            ids = pad_sequence(list(map(torch.tensor, batch)), True, padding).to(template.device)
            mask = torch.arange(ids.shape[1]) < torch.tensor(list(map(len, batch)))[:, None]
            parts.append(self.module(ids, mask.to(ids)))
        return torch.cat(parts).numpy(force=True)


def _get_prompt(module: SentenceNetwork) -> str:
    return module.model.prompts.get(module.model.default_prompt_name) or ""


def _load_network(name: str) -> SentenceNetwork:
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    logging.getLogger("sentence_transformers").setLevel(logging.ERROR)
    try:
        with torch.random.fork_rng(devices=[]):
            return SentenceNetwork(SentenceTransformer(name, device="cpu"))
    except Exception as error:  # the hub's client and both libraries have their own types
        if is_out_of_memory(error):
            raise
        raise InputError(
            f"cannot load encoder=hf:{name} ({' '.join(str(error).split())[:200]}). Check its name "
            "and the connection, or give a model's directory. encoder=ngrams needs no download"
        ) from error
