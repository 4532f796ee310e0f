"""CLIP's text tower, run on class names."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn import functional as F

_PREFIX = "a photo of a"


@dataclass(frozen=True)
class ClipText:
    """Where the text tower of a CLIP backbone is, so that it is loaded only when wanted."""

    weights: Path
    config: dict[str, Any]

    def load(self, class_names: Sequence[str]) -> "ClassEncoder":
        return ClassEncoder(self, class_names)


class ClassEncoder(nn.Module):
    """Unit embeddings [C, d] of "a photo of a {class}.", with optional learnt tokens in place of the first words.

    Attention is causal and the prompts share their first words, so all of them run as one sequence: the shared
    words once, then each class's own tokens, masked off from the other classes'. No padding is computed.
    """

    embedded: Tensor
    mask: Tensor
    ends: Tensor

    def __init__(self, source: ClipText, class_names: Sequence[str]) -> None:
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
        tokens = [tokenizer.sot_token_id, *tokenizer.encode(_PREFIX)]
        shared = len(tokens)
        positions, owners, ends = list(range(shared)), [-1] * shared, []
        for index, name in enumerate(class_names):
            words = tokenizer.encode(f"{name.replace('_', ' ')}.")[: text["context_length"] - shared - 1]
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
