"""Exports the models that against_jax.py measures, as NAME.mlir and NAME.npz. It needs JAX.

The weights are random, and are passed as parameters. The models are f32 for a CPU, and are bf16 and larger for a GPU.
"""

import argparse
import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


@dataclass
class Model:
    """A JAX function and the arguments to call it with."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def lower(self) -> Any:
        return jax.jit(self.function, keep_unused=True).lower(*self.arguments)

    def export(self, folder: Path, name: str) -> tuple[Path, Path]:
        text, inputs = folder / f"{name}.mlir", folder / f"{name}.npz"
        text.write_text(self.lower().as_text(debug_info=True))
        np.savez(inputs, *jax.tree.leaves(self.arguments))
        return text, inputs


class ArrayFactory:
    """Makes a model's random arrays from a fixed seed, in the element type for the target."""

    def __init__(self, target: str) -> None:
        self.large = target.startswith("cuda")
        self.random = np.random.default_rng(0)

    def normal(self, *shape: int, scale: float = 1) -> Any:
        values = self.random.standard_normal(shape, np.float32) * np.float32(scale)
        return values.astype(jnp.bfloat16) if self.large else values

    def weights(self, *shape: int) -> Any:
        return self.normal(*shape, scale=float(np.prod(shape[:-1])) ** -0.5)

    def integers(self, below: int, *shape: int) -> Any:
        return self.random.integers(below, size=shape, dtype=np.int32)


def normalize(x: Any) -> Any:
    centred = x.astype(jnp.float32) - x.mean(-1, jnp.float32, keepdims=True)
    return (centred * jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)).astype(x.dtype)


def decoder(make: ArrayFactory) -> Model:
    """Returns a causal transformer that maps tokens to logits."""
    batch, tokens, width, depth, vocabulary = (8, 1024, 1024, 8, 32000) if make.large else (2, 128, 512, 6, 8192)
    head = 64

    def attend(x: Any, layer: Any) -> Any:
        query, key, value = ((x @ layer[name]).reshape(batch, tokens, -1, head) for name in ("query", "key", "value"))
        scores = jnp.einsum("bqhd,bkhd->bhqk", query, key).astype(jnp.float32) * head**-0.5
        probabilities = jax.nn.softmax(jnp.where(jnp.tri(tokens, dtype=bool), scores, -1e30)).astype(x.dtype)
        return jnp.einsum("bhqk,bkhd->bqhd", probabilities, value).reshape(x.shape) @ layer["mix"]

    def logits(weights: Any, text: Any) -> Any:
        x = weights["embedding"][text]
        for layer in weights["layers"]:
            x += attend(normalize(x), layer)
            x += jax.nn.gelu(normalize(x) @ layer["widen"]) @ layer["narrow"]
        return normalize(x) @ weights["head"]

    shapes = dict.fromkeys(("query", "key", "value", "mix"), (width, width))
    shapes |= {"widen": (width, 4 * width), "narrow": (4 * width, width)}
    weights = {
        "embedding": make.normal(vocabulary, width),
        "layers": [{name: make.weights(*shape) for name, shape in shapes.items()} for _ in range(depth)],
        "head": make.weights(width, vocabulary),
    }
    return Model(logits, (weights, make.integers(vocabulary, batch, tokens)))


def convnet(make: ArrayFactory) -> Model:
    """Returns a residual network of 3x3 convolutions that maps images to logits."""
    batch, side = (128, 128) if make.large else (4, 64)
    widths = (64, 128, 256, 512)

    def convolve(x: Any, kernel: Any, stride: int = 1) -> Any:
        labels = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, kernel, (stride, stride), "SAME", dimension_numbers=labels)

    def logits(weights: Any, x: Any) -> Any:
        for stage in weights["stages"]:
            x = jax.nn.silu(convolve(x, stage["shrink"], 2) + stage["bias"])
            for first, second in stage["blocks"]:
                x += convolve(jax.nn.silu(convolve(x, first)), second)
        return x.mean((1, 2)) @ weights["head"]

    stages = [
        {
            "shrink": make.weights(3, 3, before, width),
            "bias": make.normal(width),
            "blocks": [[make.weights(3, 3, width, width) for _ in range(2)] for _ in range(2)],
        }
        for before, width in zip((3, *widths), widths, strict=False)
    ]
    return Model(
        logits, ({"stages": stages, "head": make.weights(widths[-1], 1000)}, make.normal(batch, side, side, 3))
    )


def recurrent(make: ArrayFactory) -> Model:
    """Returns a gated recurrent unit, written as a scan, that maps a sequence to logits."""
    batch, steps, width = (256, 128, 1024) if make.large else (32, 64, 384)

    def logits(weights: Any, sequence: Any) -> Any:
        def step(state: Any, x: Any) -> tuple[Any, None]:
            new, old = (jnp.split(part, 3, axis=-1) for part in (x @ weights["input"], state @ weights["state"]))
            reset, keep = (jax.nn.sigmoid(new[gate] + old[gate]) for gate in range(2))
            return keep * state + (1 - keep) * jnp.tanh(new[2] + reset * old[2]), None

        return jax.lax.scan(step, jnp.zeros_like(sequence[0]), sequence)[0] @ weights["head"]

    weights = {name: make.weights(width, 3 * width) for name in ("input", "state")}
    return Model(logits, (weights | {"head": make.weights(width, 100)}, make.normal(steps, batch, width)))


def gradient(network: Callable[[ArrayFactory], Model], make: ArrayFactory) -> Model:
    """Returns a model that computes the network's loss on random labels, and the gradient of that loss."""
    model = network(make)
    *examples, classes = jax.eval_shape(model.function, *model.arguments).shape

    def loss(weights: Any, inputs: Any, labels: Any) -> Any:
        scores = jax.nn.log_softmax(model.function(weights, inputs).astype(jnp.float32))
        return -jnp.take_along_axis(scores, labels[..., None], axis=-1).mean()

    return Model(jax.value_and_grad(loss), (*model.arguments, make.integers(classes, *examples)))


NETWORKS = {"decoder": decoder, "convnet": convnet, "recurrent": recurrent}
MODELS: dict[str, Callable[[ArrayFactory], Model]] = {
    **NETWORKS,
    **{f"{name}_gradient": functools.partial(gradient, network) for name, network in NETWORKS.items()},
}


def parse_arguments(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Adds the arguments that select the models and the target, and parses the command line."""
    parser.add_argument("names", nargs="*", metavar="MODEL", help=f"any of {', '.join(MODELS)} (default: all)")
    parser.add_argument("--target", choices=("cpu", "cuda"), default="cpu")
    options = parser.parse_intermixed_args()
    for name in options.names:
        if name not in MODELS:
            parser.error(f"there is no model {name}")
    options.names = options.names or list(MODELS)
    return options


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    options = parse_arguments(parser)
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.names:
        MODELS[name](ArrayFactory(options.target)).export(options.folder, name)


if __name__ == "__main__":
    main()
