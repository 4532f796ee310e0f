"""PDA's classifier (Bai et al. 2024): learnt CLIP prompts, and attention over a feature bank of each domain."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hf_fairda.models.clip.text import ClassEncoder
from hf_fairda.models.heads import Head, Outputs
from hf_fairda.runtime.devices import Runtime

ALIGNED_SHARE = 0.5
_SHARED_VISUAL_BLOCKS = 7


class BankAttention(nn.Module):
    """With v the unit image features, U the unit class embeddings and X each domain's bank [C, d]:

    v_X = unit(v + Linear(softmax(0.1 q_v k_X^T) val_X)),  z = tau v U^T,  z_a = 0.1 tau (v_S + v_G) U^T,
    and the logits are z + 0.5 z_a.
    """

    banks: Tensor

    def __init__(self, dim: int, num_classes: int, logit_scale: float) -> None:
        super().__init__()
        narrow = max(1, dim // 8)
        self.logit_scale = logit_scale
        self.project = nn.Sequential(
            *(nn.Linear(dim, narrow), nn.BatchNorm1d(narrow), nn.ReLU()),
            *(nn.Linear(narrow, narrow), nn.BatchNorm1d(narrow), nn.ReLU()),
            nn.Linear(narrow, 3 * dim),
        )
        self.mix = nn.Linear(dim, dim)
        self.register_buffer("banks", torch.zeros(2, num_classes, dim))

    def forward(self, image_features: Tensor, classes: Tensor) -> Outputs:
        unit = F.normalize(image_features)
        query = self.project(unit).chunk(3, dim=1)[0]
        aligned = torch.zeros_like(unit)
        for bank in self.banks:
            _, key, value = self.project(bank).chunk(3, dim=1)
            aligned = aligned + F.normalize(unit + self.mix((0.1 * query @ key.T).softmax(1) @ value))
        branches = self.logit_scale * torch.stack([unit, 0.1 * aligned], dim=1) @ classes.T
        return Outputs(unit, branches[:, 0] + ALIGNED_SHARE * branches[:, 1], branches)


class AlignedHead(Head):
    """The trained classifier, with its class embeddings and visual prompts as plain tensors: no text tower."""

    classes: Tensor
    prompts: Tensor | None

    def __init__(self, dim: int, num_classes: int, logit_scale: float, prompt_shape: list[int] | None) -> None:
        super().__init__()
        self.settings = {"dim": dim, "num_classes": num_classes, "logit_scale": logit_scale}
        self.settings["prompt_shape"] = prompt_shape
        self.feature_dim = dim
        self.attention = BankAttention(dim, num_classes, logit_scale)
        self.register_buffer("classes", torch.zeros(num_classes, dim))
        self.register_buffer("prompts", torch.zeros(prompt_shape) if prompt_shape else None)

    def visual_prompts(self) -> Tensor | None:
        return self.prompts

    def forward(self, image_features: Tensor) -> Outputs:
        return self.attention(image_features, self.classes)


class PromptHead(Head):
    """The classifier in training. The frozen text tower stays out of the module tree, and so out of checkpoints."""

    def __init__(
        self, text: ClassEncoder, runtime: Runtime, tokens: int, deep: bool, visual_shape: tuple[int, int] | None
    ) -> None:
        super().__init__()
        self._text, self._runtime, self._sharpness = [text.to(runtime.device)], runtime, 1.0
        self.feature_dim = text.text_projection.shape[1]
        self.attention = BankAttention(self.feature_dim, len(text.ends), text.logit_scale)
        self.text_prompts = nn.Parameter(0.02 * torch.randn(text.depth if deep else 1, tokens, text.width))
        blocks, width = visual_shape or (0, 0)
        shared = min(_SHARED_VISUAL_BLOCKS, len(self.text_prompts), blocks)
        self.to_visual = nn.ModuleList(nn.Linear(text.width, width) for _ in range(shared))
        self.free_prompts = nn.Parameter(0.02 * torch.randn(blocks - shared, tokens, width)) if blocks else None

    @property
    def text(self) -> ClassEncoder:
        return self._text[0]

    def visual_prompts(self) -> Tensor | None:
        if self.free_prompts is None:
            return None
        shared = [layer(prompt) for layer, prompt in zip(self.to_visual, self.text_prompts, strict=False)]
        return torch.cat([torch.stack(shared), self.free_prompts])

    def forward(self, image_features: Tensor) -> Outputs:
        with self._runtime.autocast() if self.training else torch.autocast(self._runtime.device.type, enabled=False):
            classes = self.text(self.text_prompts)
        return self.attention(image_features, classes if self.training else self._sharpness * classes)

    def sharpen(self, factor: float) -> None:
        self._sharpness *= factor

    @torch.no_grad()
    def for_inference(self) -> AlignedHead:
        prompts, classes = self.visual_prompts(), self._sharpness * self.text(self.text_prompts)
        with torch.device("meta"):
            shape = None if prompts is None else list(prompts.shape)
            head = AlignedHead(self.feature_dim, len(classes), self.text.logit_scale, shape)
        head.attention, head.classes, head.prompts = self.attention, classes, prompts
        return head
