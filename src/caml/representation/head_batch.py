"""The heads of several meta-test tasks, which take their single-example steps together."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from itertools import groupby

import torch
from torch import Tensor, nn

from caml.backends.optimizers import MakeOptimizer
from caml.models.encoders import encode_inputs
from caml.models.heads import Head, encode_one_hot
from caml.representation.dual import BLOCK_SIZE, run_online_sgd

OPTIMIZERS: dict[str, MakeOptimizer] = {
    "sgd": torch.optim.SGD,
    "adam": partial(torch.optim.Adam, fused=True),
}


class HeadBatch:
    """Copies of the `heads`, each with one of the `rates`.

    A copy of the `encoder`, if there is one, is fine-tuned under the only head.
    """

    def __init__(
        self,
        heads: Sequence[Head],
        rates: Sequence[float],
        optimizer: str,
        encoder: nn.Module | None = None,
    ) -> None:
        tensors = zip(*(head.tensors for head in heads), strict=True)
        self.heads, self.rates = Head.from_tensors([torch.stack(t) for t in tensors]), rates
        self.encoder = None if encoder is None else deepcopy(encoder).eval()
        self._optimizer: torch.optim.Optimizer | None = None  # the dual form needs none
        if optimizer != "sgd" or encoder is not None:
            self._gradients = Head.from_tensors([torch.zeros_like(t) for t in self.heads.tensors])
            self._optimizer = OPTIMIZERS[optimizer](self._create_parameter_groups())

    @torch.no_grad()
    def apply_steps(self, values: Tensor, rows: Tensor, labels: Tensor) -> None:
        """Step head i on each of `values[rows[i]]` in turn, whose labels are `labels[i]`."""
        rates = torch.tensor(self.rates)[:, None, None].to(values)
        size = 1 if self._optimizer else BLOCK_SIZE
        for indices, targets in zip(rows.split(size, 1), labels.split(size, 1), strict=True):
            if self._optimizer:
                self._apply_optimizer_step(values[indices], targets)
            else:
                adapted = run_online_sgd(self.heads, values[indices], targets, rates)
                adapted.fold_updates(in_place=True)

    def compute_logits(self, index: int, values: Tensor) -> Tensor:
        """Return the outputs of head `index`."""
        head = Head.from_tensors([tensor[index] for tensor in self.heads.tensors])
        return head(values if self.encoder is None else encode_inputs(self.encoder, [values]))

    def _create_parameter_groups(self) -> list[dict[str, object]]:
        """An optimiser has one rate for a group, so each gets views of the heads with that rate."""
        groups: list[dict[str, object]] = []
        for rate, members in groupby(range(len(self.rates)), self.rates.__getitem__):
            indices = list(members)
            rows = slice(indices[0], indices[-1] + 1)
            views = [tensor[rows] for tensor in self.heads.tensors]
            for view, gradient in zip(views, self._gradients.tensors, strict=True):
                view.grad = gradient[rows]
            groups.append({"params": views, "lr": rate})
        if self.encoder is not None:
            groups.append({"params": list(self.encoder.parameters()), "lr": self.rates[0]})
        return groups

    def _apply_optimizer_step(self, values: Tensor, labels: Tensor) -> None:
        """Backpropagate by hand, because autograd would allocate the heads' gradients each time."""
        assert self._optimizer
        features, layers = values, range(len(self.heads.weights))
        if self.encoder is not None:
            self.encoder.zero_grad()
            with torch.enable_grad():
                features = self.encoder(values[0])[None]
        inputs = [features]
        for layer in layers[:-1]:
            inputs.append(self.heads.apply_layer(layer, inputs[-1]).relu())
        delta = self.heads.apply_layer(layers[-1], inputs[-1]).softmax(-1)
        delta -= encode_one_hot(labels, delta.shape[-1]).to(delta)
        for layer in reversed(layers):
            torch.mul(delta.mT, inputs[layer], out=self._gradients.weights[layer])
            self._gradients.biases[layer].copy_(delta[:, 0])
            if layer:
                delta = (delta @ self.heads.weights[layer]) * (inputs[layer] > 0)
        if features.requires_grad:
            features.backward(delta @ self.heads.weights[0])
        self._optimizer.step()
