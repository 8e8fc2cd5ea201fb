"""A pretrained network of timm's that goes on learning. timm takes seconds to import."""

from typing import Any, Literal

from pydantic import PositiveInt
from timm.data import resolve_model_data_config
from torch import Tensor, nn

from caml.errors import InputError, checked
from caml.models.layers import CosineHead
from caml.models.lora import add_lora
from caml.models.timm_loading import check_name, create_network, load_network


class TimmClassifier(nn.Module):
    """The pretrained network under a new cosine head. A run gives it the inputs that it expects.

    Parameters
    ----------
    architecture : str
        The name of the timm model.
    input_shape : tuple of int, default=(3, 224, 224)
    classes : int, default=10
    tuning : {"head", "lora", "full"}, default="lora"
        What learns: the head alone, low-rank updates of the layers too, or every weight.
    rank : int, default=8
        Of the updates under "lora".
    size : int, default=None
        The side to which images are resized. None is that of the pretraining.
    weights : str, default=None
        A file to load in place of the hub's weights.
    is_restored : bool, default=False
        Whether stored weights will be loaded, so that none are read now. A run supplies it.
    """

    needs_batches = True  # steps on single examples would be slow, and noisy enough to harm it

    @checked
    def __init__(
        self,
        architecture: str,
        input_shape: tuple[int, ...] = (3, 224, 224),
        classes: PositiveInt = 10,
        tuning: Literal["head", "lora", "full"] = "lora",
        rank: PositiveInt = 8,
        size: PositiveInt | None = None,
        weights: str | None = None,
        is_restored: bool = False,
    ) -> None:
        super().__init__()
        if len(input_shape) != 3:
            raise InputError(f"model=timm:{architecture} takes images, not feature vectors")
        check_name(architecture, "model")
        sides = size and (size, size)
        self.network: Any = (
            create_network(architecture, sides)
            if is_restored
            else load_network(architecture, sides, weights, "model")
        )
        self.pretrained_cfg = resolve_model_data_config(self.network)
        if size:
            self.pretrained_cfg["input_size"] = (3, size, size)
        self.network.requires_grad_(tuning == "full")
        if tuning == "lora":
            add_lora(self.network, rank)
        # In evaluation mode, batch norm keeps the statistics that the frozen weights go with.
        self.network.train(tuning == "full")
        width = getattr(self.network, "head_hidden_size", None) or self.network.num_features
        self.head = CosineHead(width, classes)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.forward_features(inputs))

    def forward_features(self, inputs: Tensor) -> Tensor:
        return self.network(inputs).flatten(1)

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        return features if pre_logits else self.head(features)

    def get_classifier(self) -> nn.Linear:
        return self.head

    def reset_classifier(self, num_classes: int) -> None:
        self.head = CosineHead(self.head.in_features, num_classes).to(self.head.weight)
