"""Single-example SGD on a head of linear layers, in dual form.

After j steps a layer maps x to W₀x + b₀ + Σᵢ uᵢ (aᵢ · x + 1), where aᵢ is step i's input and uᵢ its
output gradient times -lr. So a step writes no weights, and autograd differentiates through it
exactly. A batch of heads takes its steps together, each head with its own examples and rate.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from caml.models.heads import Head, encode_one_hot
from caml.representation.softmax_steps import SoftmaxSteps

# The sums are folded into the weights this often, which keeps the cost linear in the steps.
BLOCK_SIZE = 64
# On these, a compiled loop takes a linear head's steps. Elsewhere it would read from the device.
COMPILED_LOOP_DEVICES = ("cpu",)


class AdaptedHead(NamedTuple):
    """A `start` head and, for each layer, the `inputs` and `updates` with a row for each step."""

    start: Head
    inputs: Sequence[Tensor]
    updates: Sequence[Tensor]

    def __call__(self, features: Tensor) -> Tensor:
        for layer in range(len(self.inputs)):
            features = self.apply_layer(layer, features.relu() if layer else features)
        return features

    def apply_layer(self, layer: int, x: Tensor) -> Tensor:
        correction = (x @ self.inputs[layer].mT + 1) @ self.updates[layer]
        return self.start.apply_layer(layer, x) + correction

    def fold_updates(self, in_place: bool = False) -> Head:
        """Return the head with explicit weights. With `in_place`, that is `start` itself."""
        head = self.start
        if not in_place:
            head = Head.from_tensors([tensor.clone() for tensor in head.tensors])
        for weight, bias, inputs, updates in zip(*head, self.inputs, self.updates, strict=True):
            (weight.addmm_ if weight.ndim == 2 else weight.baddbmm_)(
                updates.mT.to(weight), inputs.to(weight)
            )
            bias.add_(updates.sum(-2))
        return head


def run_online_sgd(
    head: Head, features: Tensor, labels: Tensor, lr: float | Tensor, first_order: bool = False
) -> AdaptedHead:
    """Take one cross-entropy step on each example in turn.

    For a batch of heads, `features` and `labels` have the same leading axis, and `lr` may have
    shape (heads, 1, 1). With `first_order`, the steps count as constants in later gradients.
    """
    targets = encode_one_hot(labels, head.biases[-1].shape[-1]).to(features.dtype)
    adapted = None
    for block in zip(features.split(BLOCK_SIZE, -2), targets.split(BLOCK_SIZE, -2), strict=True):
        head = adapted.fold_updates() if adapted else head
        with torch.set_grad_enabled(torch.is_grad_enabled() and not first_order):
            adapted = _run_block(head, block[0].detach() if first_order else block[0], block[1], lr)
    assert adapted
    return adapted


def _run_block(head: Head, features: Tensor, targets: Tensor, lr: float | Tensor) -> AdaptedHead:
    # The first layer's inputs are all known, so their products are computed at once.
    first, gram = head.apply_layer(0, features), features @ features.mT + 1
    if len(head.weights) == 1 and features.device.type in COMPILED_LOOP_DEVICES:
        matrices = (m.reshape(-1, *m.shape[-2:]) for m in (first, -lr * gram, targets))
        probabilities = torch.stack(list(map(SoftmaxSteps.apply, *matrices))).view_as(targets)
        return AdaptedHead(head, [features], [lr * (targets - probabilities)])

    later_layers, empty = range(1, len(head.weights)), (*features.shape[:-2], 0)
    inputs = [features, *(first.new_empty(*empty, w.shape[-1]) for w in head.weights[1:])]
    updates = [first.new_empty(*empty, w.shape[-2]) for w in head.weights]
    adapted = AdaptedHead(head, inputs, updates)
    rows = zip(first.split(1, -2), gram.split(1, -2), targets.split(1, -2), strict=True)
    for step, (output, products, target) in enumerate(rows):
        output, hidden = output + products[..., :step] @ updates[0], {}
        for layer in later_layers:
            hidden[layer] = output.relu()
            output = adapted.apply_layer(layer, hidden[layer])
        update = lr * (target - output.softmax(-1))
        for layer in reversed(later_layers):
            propagated = update @ head.weights[layer] + update @ updates[layer].mT @ inputs[layer]
            inputs[layer] = torch.cat([inputs[layer], hidden[layer]], -2)
            updates[layer] = torch.cat([updates[layer], update], -2)
            update = propagated * (hidden[layer] > 0)
        updates[0] = torch.cat([updates[0], update], -2)
    return adapted
