"""The DANN paper's network for 28-pixel digits: its convolutions as a timm model, and its other layers as a method."""

from typing import Any

import timm
from timm.models import build_model_with_cfg, generate_default_cfgs
from torch import Tensor, nn

from hf_fairda.methods.base import Task
from hf_fairda.methods.dann import Dann
from hf_fairda.models.heads import MLPHead

WIDTH = 100
DROPOUT = 0.5  # Not in the paper, which has twelve times the images.
default_cfgs = generate_default_cfgs({"dann_digits": {"input_size": (3, 28, 28)}})


class DigitNetwork(nn.Module):
    num_features = 48 * 4 * 4

    def __init__(self, num_classes: int = 10, batch_norm: bool = False, **_: Any) -> None:
        super().__init__()
        norm: Any = nn.BatchNorm2d if batch_norm else nn.Identity
        self.layers = nn.Sequential(
            *(nn.Conv2d(3, 32, 5), nn.MaxPool2d(2), norm(32), nn.ReLU()),
            *(nn.Conv2d(32, 48, 5), nn.MaxPool2d(2), norm(48), nn.ReLU()),
            nn.Flatten(),
        )
        self.reset_classifier(num_classes)

    def get_classifier(self) -> nn.Module:
        return self.classifier

    def reset_classifier(self, num_classes: int) -> None:
        self.classifier: nn.Module = nn.Linear(self.num_features, num_classes) if num_classes else nn.Identity()

    def forward(self, pixels: Tensor) -> Tensor:
        return self.classifier(self.layers(pixels))


@timm.models.register_model
def dann_digits(pretrained: bool = False, **options: Any) -> nn.Module:
    return build_model_with_cfg(DigitNetwork, "dann_digits", pretrained, **options)


class PapersDann(Dann):
    """The discriminator reads the convolutions' output, with only dropout between, and has no BatchNorm."""

    def build_head(self, task: Task) -> MLPHead:
        head = MLPHead(task.input_dim, task.num_classes)
        head.bottleneck = nn.Sequential(nn.Dropout(DROPOUT))
        head.hidden = nn.Sequential(
            *(nn.Linear(task.input_dim, WIDTH), nn.ReLU(), nn.Dropout(DROPOUT)), nn.Linear(WIDTH, WIDTH), nn.ReLU()
        )
        head.classifier = nn.Linear(WIDTH, task.num_classes)
        return head

    def setup(self, task: Task, feature_dim: int) -> None:
        super().setup(task, feature_dim)
        self.discriminator = nn.Sequential(nn.Linear(feature_dim, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1))
