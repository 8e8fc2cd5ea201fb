"""A model with the back ends that step it, in the precision that suits it."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import nn

from caml.backends.autograd import AutogradSGD
from caml.backends.cost import Cost
from caml.backends.interface import Backend, BackendName
from caml.backends.optimizers import MakeOptimizer, OptimizerWrapper
from caml.backends.select import select_backend
from caml.errors import InputError
from caml.learners.state import TorchRandomness, load_memory_maps
from caml.models.placement import get_input_template, has_bfloat16, is_convolutional
from caml.objectives import Classification, Objective
from caml.seeds import Purpose, generate_torch_seed

_PRECISION_BY_DTYPE = {torch.float64: "64-true", torch.bfloat16: "bf16-true", torch.half: "16-true"}


class BackendOwner(LightningModule):
    """A back end is built on first use, and again after its model has changed."""

    batch_size = 1

    def __init__(
        self,
        model: nn.Module,
        backend_name: BackendName,
        seed: int,
        optimizer: MakeOptimizer | None,
        objective: Objective | None,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.model, self.backend_name = model, backend_name
        self.auxiliary, self.cost = nn.ModuleDict(), Cost()
        self.objective = deepcopy(objective) if objective else Classification()
        self._objective_settings = dict(vars(self.objective))
        self.applied_settings: set[str] = set()  # inherited settings that have taken effect
        self._optimizer = OptimizerWrapper(optimizer) if optimizer else None
        self._randomness = TorchRandomness(generate_torch_seed(seed, Purpose.LEARNER, 0))
        self._precision = "auto"
        self._backends: dict[str, Backend] = {}
        self._trainable_weights = self._list_trainable_weights()

    def get_backend(self, model: nn.Module) -> Backend:
        # Not `self.model`: `nn.Module.__getattr__` is slow beside a fused step.
        role = "model"
        if model is not self._modules["model"]:
            names = (name for name, module in self._modules.items() if module is model)
            role = next(names, type(model).__name__)
        backend = self._backends.get(role)
        if backend is None or backend.model is not model:
            with torch.inference_mode(False):
                backend = self._backends[role] = self._create_backend(model)
            backend.cost = self.cost
        return backend

    def add_auxiliary_module(self, name: str, module: nn.Module) -> None:
        """Train and checkpoint `module` with the model, as `auxiliary[name]`. It never predicts."""
        self.auxiliary[name] = module.to(get_input_template(self.model))
        self._backends.clear()

    def get_named_weights(self) -> dict[str, nn.Parameter]:
        return dict([*self.model.named_parameters(), *self.auxiliary.named_parameters("auxiliary")])

    @property
    def autograd(self) -> AutogradSGD:
        """The model's back end, for learners whose update needs the gradients themselves."""
        backend = self.get_backend(self.model)
        assert isinstance(backend, AutogradSGD), 'gradients need backend="autograd"'
        return backend

    @property
    def takes_plain_steps(self) -> bool:
        """Those are all that the fused back end can take."""
        has_extras = self._optimizer or len(self.auxiliary)
        return self.batch_size == 1 and self.precision == "32-true" and not has_extras

    @property
    def has_batched_convolutions(self) -> bool:
        """Those gain from threads, `channels_last` and bfloat16."""
        return self.batch_size > 1 and is_convolutional(self.model)

    @property
    def gains_from_threads(self) -> bool:
        return self.has_batched_convolutions

    @property
    def precision(self) -> str:
        """Of training, in Lightning's terms. Set it to "auto", "32-true" or "bf16-mixed"."""
        template = get_input_template(self.model)
        if self._precision != "auto" or template.dtype != torch.float32:
            return _PRECISION_BY_DTYPE.get(template.dtype, self._precision)
        is_faster = self.has_batched_convolutions and has_bfloat16(template.device)
        return "bf16-mixed" if is_faster else "32-true"

    @precision.setter
    def precision(self, value: str) -> None:
        if value not in ("auto", "32-true", "64-true", "bf16-mixed", "bf16-true"):
            raise InputError(f"trainer.precision={value}: a stream learner takes 32 or bf16-mixed")
        self._precision = value
        self._backends.clear()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_backends": {}}  # they point into this model's memory

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(load_memory_maps(state))

    def setup(self, stage: str) -> None:
        if self.trainer.precision != "32-true":
            self.precision = str(self.trainer.precision)

    def _list_trainable_weights(self) -> list[nn.Parameter]:
        return [weight for weight in self.model.parameters() if weight.requires_grad]

    def _create_backend(self, model: nn.Module) -> Backend:
        if self.takes_plain_steps:
            return select_backend(model, self.backend_name, self.objective)
        if self.backend_name == "fused":
            raise InputError(
                "backend=fused takes plain float32 SGD steps on single examples, with no "
                "masking, minibatch, views, self_distil or mirror; use backend=auto"
            )
        bfloat16, channels_last = self.precision == "bf16-mixed", self.has_batched_convolutions
        backend = AutogradSGD(model, self.objective, self._optimizer, bfloat16, channels_last)
        backend.applied_settings = self.applied_settings
        if model is self.model:
            # They come first, because Muon takes the last matrix for the output layer.
            backend.weights[:0] = [w for w in self.auxiliary.parameters() if w.requires_grad]
        if self._optimizer:
            self._optimizer.names = {w: name for name, w in self.get_named_weights().items()}
        return backend

    def _drop_outdated_backends(self) -> bool:
        """Returns whether none is left."""
        backends = self._backends
        is_replaced = "model" in backends and backends["model"].model is not self._modules["model"]
        if is_replaced or any(backend.structure.has_changed() for backend in backends.values()):
            backends.clear()
        return not backends

    def _update_trainable_weights(self) -> bool:
        """Returns whether they have changed."""
        previous, self._trainable_weights = self._trainable_weights, self._list_trainable_weights()
        return list(map(id, previous)) != list(map(id, self._trainable_weights))

    @contextmanager
    def _isolate_training(
        self, backend: AutogradSGD, randomness: TorchRandomness | None = None
    ) -> Iterator[None]:
        """From the caller's gradient mode, precision and random state."""
        backend.read_norm_counts()
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            backend.use_autocast(False),
            (randomness or self._randomness).activate(backend.device),
        ):
            yield
