"""Low-rank adaptation, LoRA (Hu et al., 2022), of dense layers and convolutions."""

import torch
from torch import Tensor, nn


class LoRA(nn.Module):
    """A frozen `base` layer plus a trainable update of low rank, which starts at zero."""

    def __init__(self, base: nn.Linear | nn.Conv2d, rank: int) -> None:
        super().__init__()
        self.base = base.requires_grad_(False)
        fan_out, fan_in = base.weight.shape[:2]
        self.down: nn.Linear | nn.Conv2d
        self.up: nn.Linear | nn.Conv2d
        if isinstance(base, nn.Conv2d):
            geometry = base.kernel_size, base.stride, base.padding, base.dilation
            self.down = nn.Conv2d(fan_in, rank, *geometry, bias=False)  # type: ignore[arg-type]
            self.up = nn.Conv2d(rank, fan_out, 1, bias=False)
        else:
            self.down, self.up = nn.Linear(fan_in, rank, False), nn.Linear(rank, fan_out, False)
        nn.init.zeros_(self.up.weight)
        self.to(base.weight)

    @property
    def weight(self) -> Tensor:
        """With the update, for networks that read a layer's weight instead of calling it."""
        update = self.up.weight.flatten(1) @ self.down.weight.flatten(1)
        return self.base.weight + update.view(self.base.weight.shape)

    @property
    def bias(self) -> Tensor | None:
        return self.base.bias

    def forward(self, inputs: Tensor) -> Tensor:
        return self.base(inputs) + self.up(self.down(inputs))


def add_lora(network: nn.Module, rank: int) -> None:
    """Wrap the dense layers or, in a network that has none, the convolutions without groups."""
    children = [
        (parent, name, child)
        for parent in network.modules()
        for name, child in parent.named_children()
    ]
    dense = [entry for entry in children if type(entry[2]) is nn.Linear]
    convolutions = [e for e in children if type(e[2]) is nn.Conv2d and e[2].groups == 1]
    for parent, name, layer in dense or convolutions:
        setattr(parent, name, LoRA(layer, rank))  # type: ignore[arg-type]


@torch.no_grad()
def merge_lora(network: nn.Module) -> None:
    """Add each update to its layer's weight, and remove the wrappers."""
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if isinstance(child, LoRA):
                child.base.weight.copy_(child.weight)
                setattr(parent, name, child.base)
