"""transformers' SigLIP image tower at other sizes, and as timm's, whose stock classifier keeps its pooling."""

import re
from typing import Any

import torch
from torch import Tensor, nn

from hf_fairda.models.backbones.timm import TimmBackbone
from hf_fairda.models.preprocessing import Geometry, ProcessorPreprocessing, TimmPreprocessing

_ARCHITECTURE = "vit_base_patch16_siglip_224"
_TIMM_NAMES = {
    r"^vision_model\.": "",
    r"embeddings\.patch_embedding": "patch_embed.proj",
    r"embeddings\.position_embedding\.weight": "pos_embed",
    r"encoder\.layers": "blocks",
    r"layer_norm(\d)": r"norm\1",
    r"self_attn\.out_proj": "attn.proj",
    r"post_layernorm": "norm",
    r"^head\.probe": "attn_pool.latent",
    r"^head\.attention\.out_proj": "attn_pool.proj",
    r"^head\.layernorm": "attn_pool.norm",
    r"^head\.mlp": "attn_pool.mlp",
}


@torch.no_grad()
def resize_positions(network: Any, side: int) -> None:
    embeddings = getattr(network, "vision_model", network).embeddings
    places = (side // network.config.patch_size) ** 2
    positions = embeddings.interpolate_pos_encoding(torch.empty(1, places, network.config.hidden_size), side, side)
    embeddings.position_embedding = nn.Embedding.from_pretrained(positions[0].contiguous())
    embeddings.position_ids, network.config.image_size = torch.arange(places)[None], side


def as_timm(network: Any, preprocessing: ProcessorPreprocessing) -> TimmBackbone | None:
    """`None` for a variant that timm's architecture does not cover. The export's check has the last word."""
    config, processor = network.config, preprocessing.processor
    model_args = {
        "img_size": config.image_size,
        "patch_size": config.patch_size,
        "embed_dim": config.hidden_size,
        "depth": config.num_hidden_layers,
        "num_heads": config.num_attention_heads,
        "mlp_ratio": (config.intermediate_size + 0.5) / config.hidden_size,  # timm rounds the product down.
        "act_layer": "gelu_tanh",
    }
    with torch.device("meta"):
        twin = TimmBackbone.build({"architecture": _ARCHITECTURE, "model_args": model_args, "projection": None})
    tensors = _renamed(network.state_dict(), config.num_hidden_layers)
    if tensors.keys() != twin.network.state_dict().keys():
        return None
    twin.network.load_state_dict(tensors, assign=True)
    view = {
        "input_size": (3, *preprocessing.size),
        "interpolation": "bicubic" if processor.resample == 3 else "bilinear",
        "mean": processor.image_mean,
        "std": processor.image_std,
        "crop_pct": preprocessing.size[0] / dict(processor.size)["height"],
        "crop_mode": "squash",
    }
    twin.preprocessing = TimmPreprocessing(view, Geometry())
    return twin


def _renamed(state: dict[str, Tensor], depth: int) -> dict[str, Tensor]:
    tensors = {}
    for name, tensor in state.items():
        for old, new in _TIMM_NAMES.items():
            name = re.sub(old, new, name)
        tensors[name] = tensor[None] if name == "pos_embed" else tensor
    for kind in ("weight", "bias"):
        for block in (f"blocks.{index}" for index in range(depth)):
            parts = [tensors.pop(f"{block}.self_attn.{part}_proj.{kind}") for part in "qkv"]
            tensors[f"{block}.attn.qkv.{kind}"] = torch.cat(parts)
        if (joined := tensors.pop(f"head.attention.in_proj_{kind}", None)) is not None:
            query, *others = joined.chunk(3)
            tensors[f"attn_pool.q.{kind}"], tensors[f"attn_pool.kv.{kind}"] = query.clone(), torch.cat(others)
    return tensors
