"""The losses of llama.py's decoder in PyTorch, with its fused attention."""

from typing import Any

import torch
from llama import EPSILON, ROTARY_BASE, Sizes
from torch.nn import functional


def normalize(x: Any) -> Any:
    return functional.rms_norm(x.float(), x.shape[-1:], eps=EPSILON).to(x.dtype)


def rotate(x: Any) -> Any:
    """Takes an array of the form [batch, head, position, feature]."""
    half = x.shape[-1] // 2
    speeds = ROTARY_BASE ** (-torch.arange(half, device=x.device) / half)
    turns = torch.outer(torch.arange(x.shape[-2], device=x.device), speeds)
    low, high = x.float().chunk(2, -1)
    return torch.cat([low * turns.cos() - high * turns.sin(), low * turns.sin() + high * turns.cos()], -1).to(x.dtype)


def losses(sizes: Sizes, embedding: Any, layers: list[dict[str, Any]], text: Any) -> Any:
    x = embedding[text[:, :-1]]
    for layer in layers:
        scaled = normalize(x) * layer["attention_gain"]
        query, key, value = (
            (scaled @ layer[name]).unflatten(-1, (-1, sizes.head)).transpose(1, 2) for name in ("query", "key", "value")
        )
        attended = functional.scaled_dot_product_attention(
            rotate(query), rotate(key), value, is_causal=True, enable_gqa=True
        )
        x = x + attended.transpose(1, 2).flatten(2) @ layer["mix"]
        scaled = normalize(x) * layer["mlp_gain"]
        x = x + (functional.silu(scaled @ layer["gate"]) * (scaled @ layer["up"])) @ layer["down"]
    logits = (normalize(x) @ embedding.T).float()
    return functional.cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten(), reduction="none").view(x.shape[:2])
