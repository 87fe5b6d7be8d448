"""Continues a prompt greedily with GPT-2, written in JAX, on weights from Hugging Face.

pip install huggingface_hub safetensors tokenizers
python generate.py "The farm compiles each kernel once, and"
"""

import argparse
import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import hlofarm


def normalize(weights: dict[str, Any], name: str, x: Any) -> Any:
    x = (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)
    return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def project(weights: dict[str, Any], name: str, x: Any) -> Any:
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def next_token(weights: dict[str, Any], cache: Any, tokens: Any, start: Any) -> tuple[Any, Any]:
    """Returns the token that follows `tokens`, which begin at position `start`, and the updated key-value cache."""
    positions = start + jnp.arange(len(tokens))
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][positions]
    updated = []
    for layer, (keys, values) in enumerate(cache):
        length, heads, width = keys.shape
        mixed = project(weights, f"h.{layer}.attn.c_attn", normalize(weights, f"h.{layer}.ln_1", x))
        query, key, value = (part.reshape(-1, heads, width) for part in jnp.split(mixed, 3, axis=-1))
        keys = jax.lax.dynamic_update_slice_in_dim(keys, key, start, 0)
        values = jax.lax.dynamic_update_slice_in_dim(values, value, start, 0)
        updated.append((keys, values))
        scores = jnp.einsum("qhd,khd->hqk", query, keys) / width**0.5
        attention = jax.nn.softmax(jnp.where(jnp.arange(length) <= positions[:, None], scores, -jnp.inf))
        attended = jnp.einsum("hqk,khd->qhd", attention, values).reshape(x.shape)
        x += project(weights, f"h.{layer}.attn.c_proj", attended)
        hidden = project(weights, f"h.{layer}.mlp.c_fc", normalize(weights, f"h.{layer}.ln_2", x))
        x += project(weights, f"h.{layer}.mlp.c_proj", jax.nn.gelu(hidden))
    return jnp.argmax(weights["wte.weight"] @ normalize(weights, "ln_f", x[-1]), keepdims=True), updated


def generate(model: str, prompt: list[int], count: int) -> list[int]:
    config = json.loads(Path(hf_hub_download(model, "config.json")).read_text())
    if not prompt or len(prompt) + count > config["n_positions"]:
        raise SystemExit(f"the prompt must not be empty, and the text can have {config['n_positions']} tokens in all")
    stored = load_file(hf_hub_download(model, "model.safetensors"))
    weights = {name.removeprefix("transformer."): jnp.asarray(array) for name, array in stored.items()}
    shape = (len(prompt) + count, config["n_head"], config["n_embd"] // config["n_head"])
    cache = [(jnp.zeros(shape), jnp.zeros(shape)) for _ in range(config["n_layer"])]

    # This compiles twice: once for the whole prompt, and once for a single token. The cache is updated in place.
    step = hlofarm.jit(next_token, donate_argnames="cache")
    text, tokens = list(prompt), jnp.asarray(prompt)
    for _ in range(count):
        tokens, cache = step(weights, cache, tokens, np.int32(len(text) - len(tokens)))
        text.append(tokens.item())
    return text[len(prompt) :]


def main() -> None:
    parser = argparse.ArgumentParser(description="Continues a prompt greedily with GPT-2.")
    parser.add_argument("prompt")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--tokens", type=int, default=32)
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(arguments.model, "tokenizer.json"))
    prompt = tokenizer.encode(arguments.prompt).ids
    print(tokenizer.decode(prompt + generate(arguments.model, prompt, arguments.tokens)))


if __name__ == "__main__":
    main()
