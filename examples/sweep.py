"""Submits the training step of train.py at several sizes as one batch, from shapes alone, and fetches the artifacts.

It needs a running farm, named by HLOFARM_COORDINATOR and HLOFARM_KEYS.

    python sweep.py artifacts [--target cuda:sm_90]
"""

import argparse

import jax
from train import initial_state, make_batch, train_step

import hlofarm


def main() -> None:
    parser = argparse.ArgumentParser(description="Compiles a sweep of training steps as one batch.")
    parser.add_argument("folder", help="the folder for the artifacts")
    parser.add_argument("--target", default="cpu", help="the target, which need not be this host's")
    arguments = parser.parse_args()

    step = hlofarm.jit(train_step, donate_argnames="state")
    models = {}
    for width in (128, 256):
        for depth in (1, 2, 4):
            shapes = jax.tree.map(
                lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype),
                (initial_state([width] * depth), *make_batch(0)),
            )
            models[f"width{width}_depth{depth}"] = step.lower(*shapes)

    batch = hlofarm.submit(models, name="sweep", target=arguments.target)
    print(f"submitted batch {batch.id}")
    status = batch.wait()
    for path, model in zip(batch.fetch(arguments.folder).values(), status["models"], strict=True):
        print(f"{path}: {model['distinct']} distinct computations, {model['cached']} of them shared or stored")


if __name__ == "__main__":
    main()
