"""Single-example steps for ReLU MLPs on the CPU, through the compiled kernel."""

import numpy as np
import torch
from torch import nn

from caml.backends import mlp_kernel
from caml.backends.cost import Cost
from caml.backends.interface import Backend
from caml.backends.structure import Structure
from caml.batch import Batch
from caml.data.sparse import SparseImages
from caml.errors import InputError
from caml.objectives import Objective, Regression

_NO_LABELS, _NO_NUMBERS = np.empty(0, np.int64), np.empty(0, np.float32)
_NO_OUTPUTS = np.empty((0, 0), np.float32)


def get_linear_layers(model: nn.Module) -> list[nn.Linear]:
    """The layers of a plain [Flatten,] Linear, ReLU, ..., Linear; empty for any other model."""
    if not isinstance(model, nn.Sequential) or type(model).forward is not nn.Sequential.forward:
        return []
    modules = list(model)
    if modules and type(modules[0]) is nn.Flatten:
        del modules[0]
    linear = [module for module in modules[::2] if type(module) is nn.Linear]
    parameters = list(model.parameters())
    plain = (
        len(modules) == 2 * len(linear) - 1
        and all(type(module) is nn.ReLU for module in modules[1::2])
        and len(parameters) == 2 * len(linear)  # every bias is there, and nothing is tied
        and all(p.requires_grad and p.is_cpu and p.dtype == torch.float32 for p in parameters)
        and not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())
    )
    return linear if plain else []


class FusedSGD(Backend):
    """Moves the model's parameters into one padded array, of which they become views.

    A layer is stored with one row an input, then a row of biases, so a zero input skips a row.
    """

    name, device = "fused", None

    def __init__(self, model: nn.Module, objective: Objective | None = None) -> None:
        self._regression = objective if isinstance(objective, Regression) else None
        self.cost, layers = Cost(), get_linear_layers(model)
        strides = [
            -(-layer.out_features // mlp_kernel.LANES) * mlp_kernel.LANES for layer in layers
        ]
        sizes = [(layer.in_features + 1) * s for layer, s in zip(layers, strides, strict=True)]
        flat = torch.zeros(sum(sizes), dtype=torch.float32, device="cpu")
        for layer, block, stride in zip(layers, flat.split(sizes), strides, strict=True):
            rows = block.view(-1, stride)[:, : layer.out_features]
            for parameter, view in ((layer.weight, rows[:-1].T), (layer.bias, rows[-1])):
                parameter.data = view.copy_(parameter.data)
        self.model, self.weights, self.structure = model, [flat], Structure(model)
        self._flat, self._spare = flat.numpy(), torch.empty_like(flat).numpy()
        self._width = layers[0].in_features
        starts = np.cumsum([0, *sizes[:-1]])
        fans = [(layer.in_features, layer.out_features) for layer in layers]
        self._layout = np.column_stack([starts, fans, strides]).astype(np.int64)

    def apply_steps(
        self, batch: Batch, lr: float, fraction: float = 1.0, rows: np.ndarray | None = None
    ) -> np.ndarray:
        rows = np.arange(len(batch.targets)) if rows is None else rows
        self.cost.count_pass(len(rows), lr > 0)
        labels, values = batch.targets, _NO_NUMBERS
        if self._regression:
            values = self._regression.standardise_targets(labels[rows]).astype(np.float32)
            labels = _NO_LABELS
        weights = _NO_NUMBERS if batch.weights is None else batch.weights[rows]
        stored = _NO_OUTPUTS if batch.stored_outputs is None else batch.stored_outputs
        return mlp_kernel.apply_steps(
            self._flat, self._spare, self._layout, self._flatten_inputs(batch.inputs), labels,
            values, weights, stored, batch.distil, rows, lr, fraction,
        )  # fmt: skip

    def evaluate_losses(self, batch: Batch, rows: np.ndarray | None = None) -> np.ndarray:
        return self.apply_steps(batch, 0.0, 1.0, rows)

    def compute_outputs(self, inputs: np.ndarray) -> np.ndarray:
        self.cost.count_pass(len(inputs), False)
        return mlp_kernel.compute_outputs(self._flat, self._layout, self._flatten_inputs(inputs))

    def predict_mapped_labels(self, images: SparseImages, pixel_map: np.ndarray) -> np.ndarray:
        """-1 where two logits are too close to tell."""
        assert len(pixel_map) == self._width
        return mlp_kernel.predict_mapped_labels(self._flat, self._layout, pixel_map, *images)

    def _flatten_inputs(self, inputs: np.ndarray) -> np.ndarray:
        if inputs.size != len(inputs) * self._width:
            raise InputError(
                f"the model takes {self._width} values an example, not {inputs.shape[1:]}"
            )
        return inputs.reshape(len(inputs), self._width)
