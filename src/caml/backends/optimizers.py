"""Steps by one of torch's optimisers, for a model that may move, grow or be frozen."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from caml.backends.schedules import Schedule, compute_lr_factor
from caml.errors import InputError, Share, checked

# Called with the parameters and `lr`, such as `torch.optim.Adam` or a `functools.partial` of it.
MakeOptimizer = Callable[..., torch.optim.Optimizer]


class OptimizerOptions:
    """A stream learner's `optimizer`, with a schedule, parameter groups and gradient clipping.

    Parameters
    ----------
    make : callable
        Called with the parameter groups and `lr`, such as `torch.optim.AdamW`.
    schedule : {"constant", "linear", "cosine"}, default="constant"
        How the rate decays to zero over a stream. Where its length is unknown, the rate is `lr`.
    warm_up : float, default=0.0
        The fraction of the stream over which the rate rises from zero.
    groups : list of dict, default=None
        Each has `match`, a regular expression that is searched for in the weights' names. The first
        group that matches a weight gives it its `lr_factor`, and any of the optimiser's settings.
    clip_norm, clip_value : float, default=None
        The largest Euclidean norm of the whole gradient, and the largest magnitude of one value.
    """

    @checked
    def __init__(
        self,
        make: MakeOptimizer,
        schedule: Schedule = "constant",
        warm_up: Share = 0.0,
        groups: list[dict[str, Any]] | None = None,
        clip_norm: PositiveFloat | None = None,
        clip_value: PositiveFloat | None = None,
    ) -> None:
        self.make, self.schedule, self.warm_up = make, schedule, warm_up
        self.groups, self.clip_norm, self.clip_value = groups or [], clip_norm, clip_value

        for group in self.groups:
            self._check_group(group)

    @property
    def is_scheduled(self) -> bool:
        return self.schedule != "constant" or self.warm_up > 0

    def __call__(
        self, weights: Sequence[Tensor], lr: float, names: Mapping[Tensor, str] | None = None
    ) -> torch.optim.Optimizer:
        names = names or {}
        remaining, groups = list(weights), []
        for group in self.groups if names else ():
            pattern = self._compile_pattern(group)
            if not any(map(pattern.search, names.values())):
                examples = ", ".join(list(names.values())[-3:])
                raise InputError(
                    f"optimizer.groups: match={pattern.pattern} is in no weight's name, "
                    f"such as {examples}"
                )
            members = [w for w in remaining if pattern.search(names.get(w, ""))]
            remaining = [w for w in remaining if not any(w is member for member in members)]
            groups.append(group | {"params": members})
        groups = [group for group in [{"params": remaining}, *groups] if group["params"]]
        return self.make(groups if self.groups else weights, lr=lr)

    def _check_group(self, group: dict[str, Any]) -> None:
        self._compile_pattern(group)
        if not (isinstance(factor := group.get("lr_factor", 1), int | float) and factor >= 0):
            raise InputError(f"optimizer.groups: lr_factor must be at least 0, not {factor}")
        settings = {k: v for k, v in group.items() if k not in ("match", "lr_factor")}
        weights = [torch.zeros(1, 1)]
        for key in settings.keys() - (self.make(weights, lr=1.0).defaults.keys() - {"lr"}):
            raise InputError(f"optimizer.groups: {key} is not lr_factor or one of its settings")
        try:
            self.make(weights, lr=1.0, **settings)
        except (TypeError, ValueError) as error:
            raise InputError(f"optimizer.groups: {settings} is not valid ({error})") from error

    @staticmethod
    def _compile_pattern(group: dict[str, Any]) -> re.Pattern[str]:
        try:
            return re.compile(str(group["match"]))
        except (KeyError, re.error) as error:
            raise InputError(f"optimizer.groups: {group} needs a valid match=REGEX") from error


class OptimizerWrapper:
    """The optimiser's moments are stored under their parameters' names."""

    def __init__(self, make: MakeOptimizer) -> None:
        self.options = make if isinstance(make, OptimizerOptions) else OptimizerOptions(make)
        make = self.options.make
        self.kind = getattr(getattr(make, "func", make), "__name__", "")
        self.names: dict[Tensor, str] = {}
        self.progress: float | None = None  # through the stream, from 0 to 1
        self._moments: dict[Tensor, dict[str, Any]] = {}
        self._optimizer: torch.optim.Optimizer | None = None
        self._weights: Sequence[Tensor] = ()

    def step(self, weights: Sequence[Tensor], gradient: Sequence[Tensor], lr: float) -> None:
        # A back end brings a new list whenever its model has changed.
        if self._optimizer is None or weights is not self._weights:
            self._optimizer = self._create_optimizer(weights, lr)
        options = self.options
        if self.progress is not None:
            lr *= compute_lr_factor(options.schedule, self.progress, options.warm_up)
        for group in self._optimizer.param_groups:
            group["lr"] = lr * group.get("lr_factor", 1)
        for weight, values in zip(weights, gradient, strict=True):
            weight.grad = values
        if options.clip_value:
            nn.utils.clip_grad_value_(weights, options.clip_value)
        if options.clip_norm:
            nn.utils.clip_grad_norm_(weights, options.clip_norm)
        self._optimizer.step()
        self._optimizer.zero_grad()

    def get_state(self, named_weights: Mapping[str, Tensor]) -> dict[str, Any]:
        moments = self._collect_moments()
        weights = {name: weight for name, weight in named_weights.items() if weight in moments}
        return {
            self.kind: {name: moments[weight] for name, weight in weights.items()},
            "shapes": {name: list(weight.shape) for name, weight in weights.items()},
        }

    def set_state(self, named_weights: Mapping[str, Tensor], state: dict[str, Any]) -> None:
        """Another kind of optimiser's moments are of no use, and are dropped."""
        self._optimizer, stored = None, state.get(self.kind, {})
        self._moments = {
            weight: {
                key: _pad_moment(value, state["shapes"][name], weight)
                for key, value in stored[name].items()
            }
            for name, weight in named_weights.items()
            if name in stored
        }

    def _collect_moments(self) -> dict[Tensor, dict[str, Any]]:
        return self._moments | (dict(self._optimizer.state) if self._optimizer else {})

    def _create_optimizer(self, weights: Sequence[Tensor], lr: float) -> torch.optim.Optimizer:
        self._moments, self._weights = self._collect_moments(), weights
        optimizer = self.options(weights, lr, self.names)
        grouped = (weight for group in optimizer.param_groups for weight in group["params"])
        known = {i: self._moments[w] for i, w in enumerate(grouped) if w in self._moments}
        optimizer.load_state_dict(optimizer.state_dict() | {"state": known})
        return optimizer


def _pad_moment(moment: Any, earlier_shape: list[int], weight: Tensor) -> Any:
    """The rows of classes that were added since start at zero."""
    if not hasattr(moment, "shape"):
        return moment
    moment = torch.as_tensor(moment)
    if moment.ndim != weight.ndim:
        return moment
    # A factored moment has only some of its weight's dimensions.
    sizes = zip(moment.shape, earlier_shape, weight.shape, strict=True)
    shape = tuple(now if size == before else size for size, before, now in sizes)
    grown = (torch.zeros_like(weight) if shape == weight.shape else torch.zeros(shape)).to(moment)
    grown[tuple(map(slice, moment.shape))] = moment
    return grown
