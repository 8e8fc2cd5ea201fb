"""Steps for any module on any device. Nothing here reads a value back from the device."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from caml.backends import reptile
from caml.backends.cost import Cost
from caml.backends.interface import Backend
from caml.backends.kernels.functions import use_fast_kernels
from caml.backends.optimizers import OptimizerWrapper
from caml.backends.structure import Structure
from caml.batch import Array, Batch, to_device
from caml.models.layers import CosineHead, extract_features, extract_logits
from caml.models.placement import (
    can_train_channels_last,
    get_input_template,
    list_batch_norms,
    override_module_attribute,
)
from caml.objectives import Classification, Objective

# Self-distillation is weakened below this many outputs. A mean over fewer logits would constrain
# each so tightly that a new class could hardly be learned.
FULL_DISTILLATION_OUTPUTS = 30
# A stream's weights never converge, and slower statistics of batch norm would lag behind them.
MIN_MOMENTUM = 0.1


class AutogradSGD(Backend):
    """Without an `optimizer` the steps are plain SGD. `bfloat16` applies to training passes."""

    name = "autograd"
    device: torch.device

    def __init__(
        self,
        model: nn.Module,
        objective: Objective | None = None,
        optimizer: OptimizerWrapper | None = None,
        bfloat16: bool = False,
        channels_last: bool = False,
    ) -> None:
        self.model, self.objective = model, objective or Classification()
        self.optimizer, self.bfloat16, self.cost = optimizer, bfloat16, Cost()
        self.weights: list[Tensor] = [p for p in model.parameters() if p.requires_grad]
        template = get_input_template(model)
        self.device, self.dtype = template.device, template.dtype
        self.channels_last = channels_last and can_train_channels_last(model)
        self.applied_settings: set[str] = set()  # the learner's settings that have taken effect
        self._is_layout_set = not self.channels_last  # testing the layout takes an input
        self._modules, self.norms = list(model.modules()), list_batch_norms(model)
        # Running statistics lag, and unbounded logits would follow their error without limit.
        is_bounded = any(isinstance(module, CosineHead) for module in self._modules)
        self._teacher_eval_modules = [m for m in self._modules if is_bounded or m not in self.norms]
        self._frozen_norms = [n for n in self.norms if n.affine and not n.weight.requires_grad]
        self._slow_norms = [n for n in self.norms if n.momentum and n.momentum < MIN_MOMENTUM]
        self._warmup_offsets: dict[Any, int] = {n: 0 for n in self.norms if n.track_running_stats}
        self.read_norm_counts()
        self.structure = Structure(model)

    def read_norm_counts(self) -> None:
        """Read the batch counts of the batch norms that are warming up. Called once a chunk.

        Within a chunk, a count follows from its tensor's version, which each increment raises.
        """
        counts = {norm: int(norm.num_batches_tracked) for norm in self._warmup_offsets}
        self._warmup_offsets = {
            norm: count - norm.num_batches_tracked._version
            for norm, count in counts.items()
            if _is_warming_up(norm, count)
        }

    def to_tensor(self, values: Array) -> Tensor:
        """On the model's device and, if they are floating-point, in its type."""
        tensor = to_device(values, self.device)
        return tensor.to(self.dtype) if tensor.is_floating_point() else tensor

    def forward(self, inputs: Array, training: bool = True) -> Tensor:
        """The outputs. In training, each layer is in the mode that the model's owner gave it."""
        with self.use_forward_mode(self.to_tensor(inputs), training) as x:
            outputs = extract_logits(self.model(x))
        return outputs if outputs.dtype == torch.float64 else outputs.float()

    def forward_features(self, inputs: Array, training: bool = True) -> Tensor:
        """The flat features that the model's head takes."""
        with self.use_forward_mode(self.to_tensor(inputs), training) as x:
            return extract_features(self.model, x).to(self.dtype)

    @contextmanager
    def use_forward_mode(self, x: Tensor, training: bool = True) -> Iterator[Tensor]:
        """Set the modes, precision and kernels of a pass. Yields `x` in the model's layout."""
        if x.ndim == 4 and not self._is_layout_set:
            self._try_channels_last(x)
        if x.ndim == 4 and self.channels_last:
            x = x.contiguous(memory_format=torch.channels_last)
        self.cost.count_pass(len(x), torch.is_grad_enabled())
        # A single example has no batch statistics.
        frozen_norms = self._frozen_norms if len(x) > 1 else self.norms
        with ExitStack() as stack:
            enter = stack.enter_context
            enter(override_module_attribute(frozen_norms if training else self._modules))
            enter(override_module_attribute(self._slow_norms, "momentum", MIN_MOMENTUM))
            # Until a moving average has enough batches it mostly holds its initial value, so the
            # cumulative average replaces it.
            for norm, offset in self._warmup_offsets.items() if training else ():
                if _is_warming_up(norm, count := offset + norm.num_batches_tracked._version):
                    enter(override_module_attribute([norm], "momentum", 1 / (count + 1)))
            enter(self.use_autocast(training and self.bfloat16))
            enter(use_fast_kernels() if self.channels_last else nullcontext())
            yield x

    @torch.no_grad()
    def compute_teacher_outputs(self, inputs: Array) -> Tensor:
        """Outputs to distil from: in training's precision, but without dropout."""
        with (
            override_module_attribute(self._teacher_eval_modules),
            override_module_attribute(self.norms, "track_running_stats"),
        ):
            return self.forward(inputs)

    def use_autocast(self, enabled: bool) -> AbstractContextManager[object]:
        if not (enabled or torch.is_autocast_enabled(self.device.type)):
            return nullcontext()
        # The cache of cast weights would be stale after a step.
        return torch.autocast(self.device.type, torch.bfloat16, enabled, cache_enabled=False)

    def compute_gradients(self, loss: Tensor) -> list[Tensor]:
        """A tensor for each of `weights`."""
        if not (self.weights and loss.requires_grad):
            return [torch.zeros_like(weight) for weight in self.weights]
        return list(torch.autograd.grad(loss, self.weights, materialize_grads=True))

    @torch.no_grad()
    def apply_gradients(self, gradients: list[Tensor], lr: float) -> None:
        """One step of the optimiser."""
        self.applied_settings.add("optimizer")
        if self.weights and self.optimizer:
            self.optimizer.step(self.weights, gradients, lr)
        elif self.weights:
            torch._foreach_add_(self.weights, gradients, alpha=-lr)

    def compute_losses(self, outputs: Tensor, batch: Batch, rows: Any = slice(None)) -> Tensor:
        """The objective's loss for each of these `rows`, whose `outputs` are given.

        With `batch.masking`, incoming rows choose among the incoming classes (Caccia et al., 2022).
        """
        if batch.masking:
            self.applied_settings.add("masking")
            is_absent = outputs.new_ones(outputs.shape[1], dtype=torch.bool)
            is_absent.index_fill_(0, batch.targets[: batch.incoming_count], False)
            indices = torch.arange(len(batch.targets), device=self.device)[rows, None]
            outputs = outputs.masked_fill((indices < batch.incoming_count) & is_absent, -torch.inf)
        weights = None if batch.weights is None else batch.weights[rows]
        return self.objective.compute_weighted_losses(outputs, batch.targets[rows], weights)

    def compute_distillation_loss(
        self, outputs: Tensor, batch: Batch, rows: Any = slice(None)
    ) -> Tensor | float:
        """The loss for the distance of these `rows` from `batch.teacher_outputs`."""
        if batch.teacher_outputs is None:
            return 0.0
        self.applied_settings.add("self_distil")
        strength = batch.self_distil * min(1, outputs.shape[-1] / FULL_DISTILLATION_OUTPUTS)
        return strength * mse_loss(outputs, batch.teacher_outputs[rows])

    def apply_steps(
        self, batch: Batch, lr: float, fraction: float = 1.0, rows: Array = None
    ) -> Tensor:
        """The rows go to the steps in turn, so that every minibatch mixes incoming and replayed."""
        initial_weights = reptile.copy_initial_weights(self.weights, fraction)
        if rows is None:
            rows = torch.arange(len(batch.targets), device=self.device)
        step_count = max(1, round(len(rows) / batch.step_size))
        all_losses = torch.empty(len(rows), device=self.device)
        for step in range(step_count):
            step_rows = rows[step::step_count]
            # Reptile reverts most of the later steps, so batch norm's running statistics
            # must be those of the initial weights.
            untracked_norms = self.norms if step and initial_weights else ()
            with override_module_attribute(untracked_norms, "track_running_stats"):
                outputs = self.forward(batch.inputs[step_rows])
            distillation_loss = self.compute_distillation_loss(outputs, batch, step_rows)
            losses = self.compute_losses(outputs, batch, step_rows)
            all_losses[step::step_count], loss = losses.detach(), losses.mean() + distillation_loss
            first_entry = len(range(step, batch.incoming_count, step_count))
            if batch.distil and batch.stored_outputs is not None and first_entry < len(losses):
                stored = batch.stored_outputs[step_rows[first_entry:]].to(outputs)
                distance = mse_loss(outputs[first_entry:], stored)
                loss = loss + batch.distil * (1 - first_entry / len(losses)) * distance
            self.apply_gradients(self.compute_gradients(loss), lr)
        reptile.interpolate_weights(fraction, self.weights, initial_weights)
        return all_losses

    @torch.no_grad()
    def evaluate_losses(self, batch: Batch, rows: Array = None) -> Tensor:
        batch = batch.select_examples(slice(None) if rows is None else rows)
        return self.compute_losses(self.forward(batch.inputs, training=False), batch)

    @torch.no_grad()
    def compute_outputs(self, inputs: Array) -> Tensor:
        return self.forward(inputs, training=False).float()

    @torch.inference_mode(False)
    def _try_channels_last(self, x: Tensor) -> None:
        self._is_layout_set = True
        self._set_memory_format(torch.channels_last)
        try:
            with self.cost.set_counting(False):
                self.compute_outputs(x[:1].expand(2, -1, -1, -1))
        except RuntimeError:  # a model that flattens with `view` needs the contiguous layout
            self.channels_last = False
            self._set_memory_format(torch.contiguous_format)

    def _set_memory_format(self, layout: torch.memory_format) -> None:
        for weight in self.model.parameters():
            if weight.ndim == 4:
                weight.data = weight.data.contiguous(memory_format=layout)
        self.structure = Structure(self.model)


def _is_warming_up(norm: Any, batch_count: int) -> bool:
    """A momentum of None asks for the cumulative average for ever."""
    return norm.momentum is None or (
        norm.momentum > 0 and batch_count * max(norm.momentum, MIN_MOMENTUM) < 1
    )
