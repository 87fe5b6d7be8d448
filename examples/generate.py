"""Continues a prompt greedily with GPT-2 or a Llama, written in JAX, on weights from Hugging Face.

pip install huggingface_hub safetensors tokenizers
python generate.py "The farm compiles each kernel once, and"
python generate.py --model HuggingFaceTB/SmolLM2-135M-Instruct "The farm compiles each kernel once, and"
"""

import argparse
import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.flax import load_file
from tokenizers import Tokenizer

import hlofarm


def attend(query: Any, key: Any, value: Any, cache: list[Any], layer: int, positions: Any) -> Any:
    """Adds the keys and values to the layer's cache, and lets each query see that cache up to its own position."""
    keys = jax.lax.dynamic_update_slice_in_dim(cache[layer][0], key, positions[0], 0)
    values = jax.lax.dynamic_update_slice_in_dim(cache[layer][1], value, positions[0], 0)
    cache[layer] = keys, values
    visible = jnp.arange(len(keys)) <= positions[:, None]
    return jax.nn.dot_product_attention(query, keys, values, mask=visible).reshape(len(query), -1)


def gpt2(config: dict[str, Any], weights: dict[str, Any], cache: list[Any], tokens: Any, positions: Any) -> Any:
    """Returns the logits of the token that follows `tokens`."""

    def normalize(name: str, x: Any) -> Any:
        x = (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + config["layer_norm_epsilon"])
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def project(name: str, x: Any) -> Any:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    x = weights["wte.weight"][tokens] + weights["wpe.weight"][positions]
    for layer in range(len(cache)):
        mixed = project(f"h.{layer}.attn.c_attn", normalize(f"h.{layer}.ln_1", x))
        query, key, value = jnp.split(mixed.reshape(len(x), 3 * config["n_head"], -1), 3, axis=1)
        x += project(f"h.{layer}.attn.c_proj", attend(query, key, value, cache, layer, positions))
        hidden = project(f"h.{layer}.mlp.c_fc", normalize(f"h.{layer}.ln_2", x))
        x += project(f"h.{layer}.mlp.c_proj", jax.nn.gelu(hidden))
    return weights["wte.weight"] @ normalize("ln_f", x[-1])


def llama(config: dict[str, Any], weights: dict[str, Any], cache: list[Any], tokens: Any, positions: Any) -> Any:
    """Does the same for a Llama. It computes in f32, and its weights stay in the type that they are stored in."""
    width = config["hidden_size"] // config["num_attention_heads"]
    angles = positions[:, None, None] * config["rope_theta"] ** (-jnp.arange(0, width, 2) / width)

    def normalize(name: str, x: Any) -> Any:
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"]) * weights[f"{name}.weight"]

    def project(name: str, x: Any) -> Any:
        return x @ weights[f"{name}_proj.weight"].T

    def rotate(x: Any) -> Any:
        (a, b), cos, sin = jnp.split(x, 2, axis=-1), jnp.cos(angles), jnp.sin(angles)
        return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)

    x = weights["embed_tokens.weight"][tokens].astype(jnp.float32)
    for layer in range(len(cache)):
        y = normalize(f"layers.{layer}.input_layernorm", x)
        query, key, value = (project(f"layers.{layer}.self_attn.{n}", y).reshape(len(x), -1, width) for n in "qkv")
        x += project(f"layers.{layer}.self_attn.o", attend(rotate(query), rotate(key), value, cache, layer, positions))
        y = normalize(f"layers.{layer}.post_attention_layernorm", x)
        hidden = jax.nn.silu(project(f"layers.{layer}.mlp.gate", y)) * project(f"layers.{layer}.mlp.up", y)
        x += project(f"layers.{layer}.mlp.down", hidden)
    return weights.get("lm_head.weight", weights["embed_tokens.weight"]) @ normalize("norm", x[-1])


def generate(model: str, prompt: list[int], count: int) -> list[int]:
    """Returns the next `count` tokens, or fewer if the model ends the text."""
    config = json.loads(Path(hf_hub_download(model, "config.json")).read_text())
    if config["model_type"] == "gpt2":
        decoder, layers, limit = gpt2, config["n_layer"], config["n_positions"]
        heads, width = config["n_head"], config["n_embd"] // config["n_head"]
    elif config["model_type"] == "llama" and not config.get("rope_scaling"):
        decoder, layers, limit = llama, config["num_hidden_layers"], config["max_position_embeddings"]
        heads, width = config["num_key_value_heads"], config["hidden_size"] // config["num_attention_heads"]
    else:
        raise SystemExit("the model must be a GPT-2, or a Llama without scaled positions")
    if not prompt or len(prompt) + count > limit:
        raise SystemExit(f"the prompt must not be empty, and the text can have {limit} tokens in all")
    stored = load_file(hf_hub_download(model, "model.safetensors"))
    weights = {name.removeprefix("transformer.").removeprefix("model."): array for name, array in stored.items()}
    shape = (len(prompt) + count, heads, width)
    cache = [(jnp.zeros(shape), jnp.zeros(shape)) for _ in range(layers)]

    def next_token(weights: dict[str, Any], cache: list[Any], tokens: Any, start: Any) -> tuple[Any, list[Any]]:
        logits = decoder(config, weights, cache, tokens, start + jnp.arange(len(tokens)))
        return jnp.argmax(logits, keepdims=True), cache

    # This compiles twice: once for the whole prompt, and once for a single token. The cache is updated in place.
    step = hlofarm.jit(next_token, donate_argnames="cache")
    text, tokens = list(prompt), jnp.asarray(prompt)
    for _ in range(count):
        tokens, cache = step(weights, cache, tokens, np.int32(len(text) - len(tokens)))
        text.append(tokens.item())
        if text[-1] == config["eos_token_id"]:
            break
    return text[len(prompt) :]


def main() -> None:
    parser = argparse.ArgumentParser(description="Continues a prompt greedily with GPT-2 or a Llama.")
    parser.add_argument("prompt")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--tokens", type=int, default=32)
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(arguments.model, "tokenizer.json"))
    prompt = tokenizer.encode(arguments.prompt).ids
    print(tokenizer.decode(prompt + generate(arguments.model, prompt, arguments.tokens)))


if __name__ == "__main__":
    main()
