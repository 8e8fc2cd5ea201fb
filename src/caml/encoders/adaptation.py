"""First-task adaptation (RanPAC): tuning a pretrained encoder once, before it is frozen."""

import hashlib

import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from torch import nn

from caml.backends.cost import measure_example_flops
from caml.backends.optimizers import OptimizerOptions
from caml.data.cache import load_cached_array
from caml.data.examples import Examples, compute_fingerprint
from caml.encoders.pretrained import PretrainedEncoder
from caml.errors import InputError
from caml.learners import Online
from caml.models.layers import CosineHead
from caml.models.lora import add_lora, merge_lora
from caml.seeds import Purpose, create_generator, use_seed

DEFAULT_LR = 1e-3
RANK, BATCH_SIZE, WARM_UP_FRACTION = 8, 32, 0.1


def adapt_encoder(
    encoder: PretrainedEncoder, examples: Examples, epochs: int, lr: float | None, seed: int
) -> None:
    """Tune low-rank updates on the classes of `examples`, and merge them into the weights.

    The updates are cached, so that a resumed or repeated run gets the same encoder at once.
    """
    classes, labels = np.unique(examples.labels, return_inverse=True)
    if len(classes) < 2:
        raise InputError(
            "encoder_epochs needs two classes in the first task; set dataset.classes_per_task"
        )
    module, lr = encoder.module, lr or DEFAULT_LR
    with use_seed(seed, Purpose.WEIGHTS):
        add_lora(module.network, RANK)
        head = CosineHead(encoder.settings["width"], len(classes)).to(module.mean)
    model, updates = (
        nn.Sequential(module, head),
        [w for w in module.parameters() if w.requires_grad],
    )

    def train_updates() -> np.ndarray:
        with torch.no_grad():  # from the class means, so that no step is spent on finding them
            features = torch.from_numpy(encoder.features(examples)).to(head.weight)
            sums = torch.zeros_like(head.weight).index_add_(
                0, torch.tensor(labels).to(features.device), features - features.mean(0)
            )
            head.weight.copy_(nn.functional.normalize(sums))
        optimizer = OptimizerOptions(torch.optim.AdamW, "cosine", WARM_UP_FRACTION)
        learner = Online(model, lr, "autograd", seed, batch=BATCH_SIZE, optimizer=optimizer)
        rng = create_generator(seed, Purpose.LEARNER, 2)
        order = np.concatenate([rng.permutation(len(labels)) for _ in range(epochs)])
        starts = range(0, len(order), BATCH_SIZE)
        for start in track(starts, "Adapting the encoder", console=Console(stderr=True)):
            rows = order[start : start + BATCH_SIZE]
            images = encoder.read_images(examples[rows])
            with learner.expect_examples(len(order), start):
                learner.observe(images, labels[rows])
                learner.flush()
        return torch.cat([weight.flatten() for weight in updates]).numpy(force=True)

    data = compute_fingerprint(examples.raw[examples.rows], labels)
    key = repr((encoder.digest, module.blocks, data, examples.spec.windows, epochs, lr, seed))
    values = torch.tensor(load_cached_array(key, "", train_updates))
    flops = epochs * len(labels) * sum(measure_example_flops(model, encoder.spec.shape))
    with torch.no_grad():
        for weight, part in zip(updates, values.split([w.numel() for w in updates]), strict=True):
            weight.copy_(part.view(weight.shape))
    merge_lora(module.network)
    digest = hashlib.sha256(encoder.digest.encode() + values.numpy().tobytes()).hexdigest()[:16]
    encoder.settings = encoder.settings | {"digest": digest}
    encoder.adaptation_flops = flops + encoder.compute_flops(len(labels))
