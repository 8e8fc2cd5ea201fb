"""The base of the representation learners: one optimiser step on each episode's meta-loss."""

import math
from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat
from pytorch_lightning import LightningModule
from torch import Tensor, nn

from caml.backends.kernels.functions import use_fast_kernels
from caml.backends.optimizers import MakeOptimizer
from caml.backends.schedules import compute_lr_factor
from caml.data.episodes import Episode
from caml.errors import DivergedError, checked
from caml.models.heads import Head
from caml.models.placement import has_bfloat16, is_convolutional

WARM_UP_FRACTION = 0.05
MAX_UNREAD_LOSSES = 100  # bounds the meta-steps that are taken after a divergence


class RepresentationLearner(LightningModule):
    """Base class of the learners of an encoder. A subclass overrides `compute_meta_loss`.

    Parameters
    ----------
    model : torch.nn.Module
        The encoder, which maps a batch of examples to a batch of feature vectors.
    steps : int, default=3000
        Number of meta-training steps, each on one episode.
    lr : float, default=0.002
        Peak learning rate of the optimiser.
    schedule : {"constant", "cosine"}, default="cosine"
        "cosine" warms up over the first 5% of `steps`, and decays to zero at their end.
    weight_decay : float, default=0.0
        Weight decay of the optimiser.
    optimizer : callable or None, default=None
        Builds the optimiser from parameter groups, `lr` and `weight_decay`. None means AdamW.
    """

    fine_tunes_encoder = False
    persistent_head = False  # whether its episodes must go through the classes in passes

    @checked
    def __init__(
        self,
        model: nn.Module,
        steps: NonNegativeInt = 3000,
        lr: PositiveFloat = 0.002,
        schedule: Literal["constant", "cosine"] = "cosine",
        weight_decay: NonNegativeFloat = 0.0,
        optimizer: MakeOptimizer | None = None,
    ) -> None:
        super().__init__()
        self.encoder = model
        self.steps, self.lr, self.schedule, self.weight_decay = steps, lr, schedule, weight_decay
        self.step = 0
        self.autocast_enabled = is_convolutional(model)
        self.has_used_autocast = False
        self._make_optimizer = optimizer or partial(torch.optim.AdamW, fused=True)
        self._optimizer: torch.optim.Optimizer | None = None
        self._stored_moments: dict[int, Any] = {}
        self._unread_losses: list[Tensor] = []
        self.log_loss: Callable[[int, float], None] | None = None  # takes a step and its loss

    def compute_meta_loss(self, episode: Episode) -> Tensor:
        raise NotImplementedError

    def get_hidden_layer(self) -> Head | None:
        """Return the head's hidden layer, if one is meta-learned."""
        return None

    def forward_with_autocast(self, module: nn.Module, inputs: Tensor) -> Tensor:
        """Run `module` in bfloat16 where that is faster. Inner loops keep the input's dtype."""
        if not (self.autocast_enabled and self.training and has_bfloat16(inputs.device)):
            return module(inputs)
        self.has_used_autocast = True
        with torch.autocast(inputs.device.type, torch.bfloat16):
            return module(inputs).to(inputs.dtype)

    def training_step(self, episode: Episode) -> Tensor | None:
        assert self._optimizer
        for group in self._optimizer.param_groups:
            group["lr"] = self.lr * self._compute_lr_factor()
        with use_fast_kernels():
            loss = self.compute_meta_loss(episode)
        self.step += 1
        self._unread_losses.append(loss.detach())
        return loss if loss.requires_grad else None  # else there is nothing to train

    def on_train_batch_end(self, *_: Any) -> None:
        if len(self._unread_losses) >= MAX_UNREAD_LOSSES:
            self.read_losses()

    def on_train_end(self) -> None:
        self.read_losses()

    def read_losses(self) -> None:
        """Read the latest meta-losses back from the device together, and stop on a divergence."""
        unread, self._unread_losses = self._unread_losses, []
        values = torch.stack(unread).tolist() if unread else []
        for step, loss in enumerate(values, self.step + 1 - len(values)):
            if not math.isfinite(loss):
                raise DivergedError(
                    f"the loss became {loss} at meta-step {step}; "
                    "try a lower learner.inner_lr or learner.lr"
                )
            if self.log_loss:
                self.log_loss(step, loss)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        # In its own group, the encoder gets the same Muon updates with or without a head.
        parts = groupby(self.parameters(), set(self.encoder.parameters()).__contains__)
        groups = [{"params": list(part)} for _, part in parts] or [{"params": []}]
        optimizer = self._make_optimizer(groups, lr=self.lr, weight_decay=self.weight_decay)
        optimizer.load_state_dict(optimizer.state_dict() | {"state": self._get_optimizer_state()})
        self._optimizer = optimizer
        return optimizer

    def get_extra_state(self) -> dict[str, Any]:
        self.read_losses()
        moments = self._get_optimizer_state()
        return {"step": self.step, "moments": moments, "rounded": self.has_used_autocast}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.step, self._stored_moments, self._optimizer = state["step"], state["moments"], None
        self.has_used_autocast = state.get("rounded", False)

    def _get_optimizer_state(self) -> dict[int, Any]:
        return self._optimizer.state_dict()["state"] if self._optimizer else self._stored_moments

    def _compute_lr_factor(self) -> float:
        if self.schedule == "constant":
            return 1.0
        return compute_lr_factor(self.schedule, (self.step + 0.5) / self.steps, WARM_UP_FRACTION)
