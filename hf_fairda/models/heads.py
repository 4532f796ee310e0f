"""What turns a backbone's features into logits."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_USUAL_LENGTHS = (20.0, 40.0)


@dataclass
class Outputs:
    """`features` [N, d] are what a method aligns; `logits` [N, C] predict; `branches` [N, K, C] sum to the logits."""

    features: Tensor
    logits: Tensor
    branches: Tensor | None = None

    def __getitem__(self, rows: slice) -> "Outputs":
        return Outputs(self.features[rows], self.logits[rows], None if self.branches is None else self.branches[rows])


class Head(nn.Module):
    """Backbone features [N, D] to `Outputs`. `feature_dim` is the width of `Outputs.features`."""

    feature_dim: int
    #: The constructor's arguments, for the heads that an export can hold.
    settings: dict[str, Any]

    def visual_prompts(self) -> Tensor | None:
        """Tokens that this head puts into the backbone, [blocks, K, width]."""
        return None

    def for_inference(self) -> "Head":
        """A head with the same evaluation-mode outputs and nothing that only training needs."""
        return self

    def affine(self) -> tuple[Tensor, Tensor] | None:
        """(weight, bias) where the evaluation-mode logits are an affine map of the features."""
        return None

    def sharpen(self, factor: float) -> None:
        """Multiply the logits from now on, which calibrates the confidence and changes no prediction."""


class MLPHead(Head):
    """Classify features: an optional bottleneck, then a linear, two-layer or cosine classifier.

    Args:
        input_dim: The width of the backbone's features.
        num_classes: The number of logits.
        bottleneck_dim: The width of a first linear layer; 0 for none.
        batch_norm: Follow that layer with BatchNorm.
        relu: Follow it with a ReLU. A head without any ReLU exports as a stock model.
        dropout: The rate of dropout after each ReLU.
        two_layers: Put a hidden layer before the classifier.
        cosine_temperature: Above 0, normalise the classifier's input and divide it by this.

    Example:
        >>> def build_head(self, task):
        ...     return MLPHead(task.input_dim, task.num_classes, bottleneck_dim=512)
    """

    def __init__(
        self,
        input_dim: int,
        num_classes: int,
        bottleneck_dim: int = 0,
        batch_norm: bool = True,
        relu: bool = True,
        dropout: float = 0.0,
        two_layers: bool = False,
        cosine_temperature: float = 0.0,
    ) -> None:
        super().__init__()
        self.settings = {
            "input_dim": input_dim,
            "num_classes": num_classes,
            "bottleneck_dim": bottleneck_dim,
            "batch_norm": batch_norm,
            "relu": relu,
            "dropout": dropout,
            "two_layers": two_layers,
            "cosine_temperature": cosine_temperature,
        }
        self.feature_dim = width = bottleneck_dim or input_dim
        self.cosine_temperature = cosine_temperature
        self.input_scale = nn.Buffer(torch.ones(()))
        self.bottleneck = nn.Sequential()
        if bottleneck_dim:
            self.bottleneck.append(nn.Linear(input_dim, width))
            if batch_norm:
                self.bottleneck.append(nn.BatchNorm1d(width))
            if relu:
                self.bottleneck.append(nn.ReLU())
            if dropout:
                self.bottleneck.append(nn.Dropout(dropout))
        self.hidden = hidden_layer(width, dropout) if two_layers else nn.Sequential()
        self.classifier = nn.Linear(width, num_classes, bias=not cosine_temperature)

    def forward(self, backbone_features: Tensor) -> Outputs:
        features = self.bottleneck(self.input_scale * backbone_features)
        hidden = self.hidden(features)
        if self.cosine_temperature:
            hidden = F.normalize(hidden) / self.cosine_temperature
        return Outputs(features, self.classifier(hidden))

    @torch.no_grad()
    def affine(self) -> tuple[Tensor, Tensor] | None:
        if self.cosine_temperature or any(isinstance(layer, nn.ReLU) for layer in self.modules()):
            return None
        weight, bias = self.classifier.weight.double(), self.classifier.bias.double()
        for layer in reversed(list(self.bottleneck)):
            if isinstance(layer, nn.BatchNorm1d):
                assert layer.running_var is not None and layer.running_mean is not None
                scale = layer.weight.double() * (layer.running_var.double() + layer.eps).rsqrt()
                weight, bias = weight * scale, bias + weight @ (layer.bias - layer.running_mean * scale)
            elif isinstance(layer, nn.Linear):
                weight, bias = weight @ layer.weight.double(), bias + weight @ layer.bias.double()
        return (weight * self.input_scale).float(), bias.float()

    @property
    def depends_on_scale(self) -> bool:
        return not self.cosine_temperature and not any(isinstance(layer, nn.BatchNorm1d) for layer in self.bottleneck)

    def match_scale(self, backbone_features: Tensor) -> None:
        """Bring the features near the length of ResNet-50's, which the papers' learning rates were chosen for."""
        length = backbone_features.norm(dim=1).mean().clamp(min=1e-6)
        self.input_scale.copy_(length.clamp(*_USUAL_LENGTHS) / length)

    @torch.no_grad()
    def sharpen(self, factor: float) -> None:
        for weight in self.classifier.parameters():
            weight.mul_(factor)

    def set_affine(self, weight: Tensor, bias: Tensor) -> "MLPHead":
        self.classifier.load_state_dict({"weight": weight, "bias": bias})
        return self


def hidden_layer(width: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Dropout(dropout))
