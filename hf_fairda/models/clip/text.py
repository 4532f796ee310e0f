"""CLIP's text tower, run on class names."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn import functional as F

from hf_fairda.models.text import TEXTS_AT_ONCE, TextTower

_PREFIX = "a photo of a"


@dataclass(frozen=True)
class ClipText(TextTower):
    """A timm CLIP's, which PDA can also put prompts into."""

    weights: Path
    config: dict[str, Any]

    def load(self, class_names: Sequence[str]) -> "ClassEncoder":
        return ClassEncoder(self, _PREFIX, [f"{name.replace('_', ' ')}." for name in class_names])

    @property
    def files(self) -> list[Path]:
        return [self.weights]

    @torch.no_grad()
    def embed(self, texts: Sequence[str]) -> Tensor:
        starts = range(0, len(texts), TEXTS_AT_ONCE)
        encoders = (ClassEncoder(self, "", texts[start : start + TEXTS_AT_ONCE]) for start in starts)
        return torch.cat([encoder.logit_scale * encoder() for encoder in encoders])


class ClassEncoder(nn.Module):
    """Unit embeddings [C, d] of `prefix` followed by each ending, with optional learnt tokens as the first words.

    Attention is causal and the prompts share their first words, so all of them run as one sequence: the shared
    words once, then each class's own tokens, masked off from the other classes'. No padding is computed.
    """

    embedded: Tensor
    mask: Tensor
    ends: Tensor

    def __init__(self, source: ClipText, prefix: str, endings: Sequence[str]) -> None:
        from open_clip.tokenizer import SimpleTokenizer
        from open_clip.transformer import QuickGELU, Transformer

        super().__init__()
        text = source.config["text_cfg"]
        self.width, self.depth = text["width"], text["layers"]
        with safe_open(source.weights, "pt") as file:
            tensors = {key: file.get_tensor(key).float() for key in file.keys() if not key.startswith("visual.")}  # noqa: SIM118
        activation = QuickGELU if source.config.get("quick_gelu") else nn.GELU
        with torch.device("meta"):
            self.transformer = Transformer(self.width, self.depth, text["heads"], act_layer=activation)
            self.ln_final = nn.LayerNorm(self.width)
            self.text_projection = nn.Parameter(torch.empty(self.width, source.config["embed_dim"]))
        self.load_state_dict({key: tensors[key] for key in self.state_dict()}, assign=True)
        self.requires_grad_(False).eval()
        self.logit_scale = tensors["logit_scale"].exp().item()

        tokenizer = SimpleTokenizer()
        tokens = [tokenizer.sot_token_id, *tokenizer.encode(prefix)]
        shared = len(tokens)
        positions, owners, ends = list(range(shared)), [-1] * shared, []
        for index, ending in enumerate(endings):
            words = tokenizer.encode(ending)[: text["context_length"] - shared - 1]
            tokens += [*words, tokenizer.eot_token_id]
            positions += range(shared, shared + len(words) + 1)
            owners += [index] * (len(words) + 1)
            ends.append(len(tokens) - 1)
        owner = torch.tensor(owners)
        visible = ((owner[:, None] == owner) | (owner < 0)).tril()
        embedded = tensors["token_embedding.weight"][tokens] + tensors["positional_embedding"][positions]
        self.register_buffer("embedded", embedded)
        self.register_buffer("first_positions", tensors["positional_embedding"][:shared].clone())
        self.register_buffer("mask", torch.zeros(visible.shape).masked_fill(~visible, -torch.inf))
        self.register_buffer("ends", torch.tensor(ends))

    def forward(self, prompts: Tensor | None = None) -> Tensor:
        """`prompts` [blocks, K, width] replace tokens 1..K before each of the first `blocks` blocks."""
        tokens = self.embedded
        for depth, block in enumerate(self.transformer.resblocks):
            if prompts is not None and depth < len(prompts):
                after = 1 + prompts.shape[1]
                prompt = prompts[depth] if depth else prompts[0] + self.get_buffer("first_positions")[1:after]
                tokens = torch.cat([tokens[:1], prompt, tokens[after:]])
            tokens = block(tokens[None], attn_mask=self.mask)[0]
        return F.normalize((self.ln_final(tokens[self.ends]) @ self.text_projection).float())

    @torch.no_grad()
    def zero_shot(self, image_features: Tensor) -> Tensor:
        """Log-probabilities [N, C] from the plain prompts."""
        classes = self().to(image_features.device)
        return (self.logit_scale * F.normalize(image_features) @ classes.T).log_softmax(1)
