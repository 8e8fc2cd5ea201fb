"""Noticing that a model was changed from outside."""

from torch import nn


class Structure:
    """A model's layers, hooks and parameters as they are now, and which of them are frozen."""

    def __init__(self, model: nn.Module) -> None:
        # Holding on to these keeps their ids from being used again.
        self._modules, self._parameters = list(model.modules()), list(model.parameters())
        self._signature = self._compute_signature()

    def has_changed(self) -> bool:
        return self._compute_signature() != self._signature

    def _compute_signature(self) -> list[object]:
        # `model.parameters()` would cost more than a fused step does.
        signature: list[object] = []
        for module in self._modules:
            signature.append(len(module._forward_hooks) + len(module._forward_pre_hooks))
            signature += module._modules.values()
            for weight in module._parameters.values():
                if weight is not None:
                    signature += id(weight), weight.requires_grad, weight.data_ptr()
        return signature
