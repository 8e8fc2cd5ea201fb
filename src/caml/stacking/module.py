"""A stack's base stage in tensor operations, for the export."""

from copy import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from caml.models.layers import UNSEEN_LOGIT
from caml.stacking import neighbours, trees
from caml.stacking.arithmetic import clip_extremes, standardise_features
from caml.stacking.stack import Stack
from caml.stacking.stage import Stage


class StackModule(nn.Module):
    def __init__(self, stack: Stack, output_count: int) -> None:
        super().__init__()
        self.stack, self.output_count = stack, output_count

    def forward(self, inputs: Tensor) -> Tensor:
        stack, arrays = _convert_arrays(self.stack), self.stack.base
        stage, inputs = stack.base, inputs.flatten(1)
        features = stack.encode_inputs(inputs)
        scaled = standardise_features(features, stage.scaling)
        votes = [_average_leaves(arrays, features), *_average_neighbours(arrays, scaled)]
        scores = stack.list_base_scores(inputs)
        outputs = stage.combine_votes(votes, scaled.double(), scores, stack.prior.logits)[1]
        if not stack.has_classes:
            return outputs
        padding = 0, self.output_count - outputs.shape[1]
        return nn.functional.pad(outputs.float(), padding, value=UNSEEN_LOGIT)


def _convert_arrays(value: Any) -> Any:
    """A copy with tensors in place of arrays. The tensors share their memory."""
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value)
    if isinstance(value, list):
        return list(map(_convert_arrays, value))
    if type(value).__module__.startswith(__package__) and hasattr(value, "__dict__"):
        value = copy(value)
        vars(value).update({name: _convert_arrays(item) for name, item in vars(value).items()})
    return value


def _average_leaves(stage: Stage, features: Tensor) -> Tensor:
    splits, leaves = stage.forest.splits, stage.forest.leaves
    roots = np.arange(len(splits)) * splits.shape[1]
    children = (splits[..., trees.CHILD].astype(np.int64) + roots[:, None]).ravel()
    columns, thresholds = splits[..., trees.FEATURE].astype(np.int64), splits[..., trees.THRESHOLD]
    tables = [torch.tensor(values.ravel()) for values in (columns, thresholds, children)]
    nodes, frontier = torch.tensor(roots) + torch.zeros_like(features[:, :1]).long(), roots
    while len(frontier := frontier[children[frontier] != frontier]):  # once for each level
        column, threshold, child = (table[nodes] for table in tables)
        nodes = child + (features.gather(1, column) > threshold).long()
        frontier = np.concatenate([children[frontier], children[frontier] + 1])
    classes = leaves[..., [trees.FIRST_CLASS, trees.SECOND_CLASS]].reshape(-1, 2).astype(np.int64)
    means = leaves[..., [trees.FIRST_MEAN, trees.SECOND_MEAN]].reshape(-1, 2) / len(splits)
    found, votes = (torch.tensor(table)[nodes].flatten(1) for table in (classes, means))
    return _sum_by_class(found, votes, len(stage.class_fractions))


def _average_neighbours(stage: Stage, scaled: Tensor) -> list[Tensor]:
    search, rows = stage.neighbours, stage.memory.get_rows().select(stage.neighbours.order)
    classes, values, row_weights = map(torch.tensor, rows[1:])
    queries = (scaled[:, search.selected.tolist()] @ torch.tensor(search.metric)).double()
    points, count = search.points.astype(float), min(search.neighbour_count, int(search.ends[0]))
    squares = torch.tensor(np.square(points).sum(0)) - 2 * queries @ torch.tensor(points)
    squares = (squares + queries.square().sum(1, keepdim=True) + neighbours.MIN_DISTANCE).float()
    votes = []
    for end, power in zip(search.ends.tolist(), neighbours.POWERS, strict=True):
        distances, found = squares[:, :end].topk(count, largest=False)
        softened = distances.double() + neighbours.SOFTENING * distances[:, -1:].double()
        weights = row_weights[found] / softened**power
        weights = weights / weights.sum(1, keepdim=True)
        votes.append(
            _sum_by_class(
                classes[found], weights * clip_extremes(values[found]), len(stage.class_fractions)
            )
        )
    return votes


def _sum_by_class(classes: Tensor, values: Tensor, class_count: int) -> Tensor:
    """As one expert's votes, of shape (rows, 1, classes)."""
    return values[:, None] @ (classes[..., None] == torch.arange(class_count)).double()
