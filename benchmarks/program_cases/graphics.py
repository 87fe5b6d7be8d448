"""Rendering and vision."""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy import ndimage
from op_cases import Case

from program_cases.operands import floats, integers, program


def ray_marcher(pixels: Any, spheres: Any) -> Any:
    def distance(point: Any) -> Any:
        return -jax.nn.logsumexp(-8 * (jnp.linalg.norm(point - spheres, axis=1) - 0.3)) / 8

    def shade(pixel: Any) -> Any:
        direction = jnp.append(pixel, 2.0)
        direction /= jnp.linalg.norm(direction)
        hit = lax.fori_loop(0, 16, lambda _, point: point + distance(point) * direction, jnp.array([0.0, 0.0, -3.0]))
        normal = jax.grad(distance)(hit)
        return jnp.abs(jnp.cross(normal, direction)) * jnp.exp(-jnp.abs(distance(hit)))

    return jax.vmap(jax.vmap(shade))(pixels)


def hash_grid_grad(points: Any, tables: Any, hidden: Any, head: Any) -> Any:
    corners = jnp.array(list(itertools.product((0, 1), repeat=3)), jnp.uint32)
    primes = jnp.array([1, 2654435761, 805459861], jnp.uint32)

    def encode(table: Any, resolution: Any) -> Any:
        fraction, cell = jnp.modf((points + 1) * resolution)
        mixed = (cell.astype(jnp.uint32)[..., None, :] + corners) * primes
        slots = (mixed[..., 0] ^ mixed[..., 1] ^ mixed[..., 2]) % len(table)
        weights = jnp.where(corners, fraction[..., None, :], 1 - fraction[..., None, :]).prod(-1)
        return (table[slots] * weights[..., None]).sum(-2)

    def loss(weights: Any) -> Any:
        features = jax.vmap(encode, out_axes=2)(weights[0], 4.0 * (1 << jnp.arange(len(tables))))
        fields = jax.nn.silu(features.reshape(*points.shape[:2], -1) @ weights[1]) @ weights[2]
        density = 0.1 * jax.nn.softplus(fields[..., :1])
        visible = jnp.exp(density - density.cumsum(1)) * -jnp.expm1(-density)
        return jnp.square((visible * jax.nn.sigmoid(fields[..., 1:])).sum(1)).mean()

    return jax.grad(loss)((tables, hidden, head))


def gaussian_splatting(pixels: Any, centres: Any, shapes: Any, colours: Any) -> Any:
    order = jnp.argsort(centres[:, 2])
    centres, shapes, colours = centres[order], shapes[order], colours[order]
    conics = jnp.linalg.inv(0.02 * shapes @ shapes.mT + 0.01 * jnp.eye(2))
    offsets = pixels[:, None] - centres[:, :2]
    opacities = 0.9 * jnp.exp(-0.5 * jnp.einsum("pgi,gij,pgj->pg", offsets, conics, offsets))
    return (opacities * jnp.cumprod(1 - opacities, 1) / (1 - opacities)) @ colours


def non_maximum_suppression(corners: Any, scores: Any) -> Any:
    def suppress(corners: Any, scores: Any) -> Any:
        boxes = corners[lax.top_k(scores, 601)[1]]
        low, high = 4 * boxes[:, :2], 4 * boxes[:, :2] + boxes[:, 2:] + 8
        overlaps = jnp.clip(jnp.minimum(high[:, None], high) - jnp.maximum(low[:, None], low), 0).prod(-1)
        areas = (high - low).prod(-1)
        close = jnp.triu(4 * overlaps > areas[:, None] + areas - overlaps, 1)
        return lax.fori_loop(0, len(boxes), lambda i, kept: kept & ~(kept[i] & close[i]), jnp.ones(len(boxes), bool))

    return jax.vmap(suppress)(corners, scores)


def augment_images(images: Any, angles: Any) -> Any:
    def augment(image: Any, angle: Any) -> Any:
        image = jax.image.resize(image / 255, (161, 161, 3), "cubic")
        y, x = jnp.mgrid[-80:81, -80:81]
        places = [80 + y * jnp.cos(angle) - x * jnp.sin(angle), 80 + y * jnp.sin(angle) + x * jnp.cos(angle)]
        turned = jax.vmap(lambda plane: ndimage.map_coordinates(plane, places, 1, "mirror"), 2, 2)(image)
        return jax.nn.standardize(jnp.pad(turned, ((4, 4), (4, 4), (0, 0)), "reflect"), (0, 1))

    return jax.vmap(augment)(images, angles)


def volume_network_grad(volumes: Any, first: Any, second: Any) -> Any:
    def loss(filters: Any) -> Any:
        hidden = jax.nn.gelu(lax.conv(volumes, filters[0], (1, 1, 1), "SAME"))
        window = (1, 1, 2, 2, 2)
        pooled = lax.reduce_window(hidden, 0.0, lax.add, window, window, "SAME") / 8
        return jax.nn.logsumexp(lax.conv(pooled, filters[1], (1, 1, 1), "VALID").mean((2, 3, 4)))

    return jax.grad(loss)((first, second))


def cases(scale: int) -> list[Case]:
    side = math.isqrt(scale)
    splats = 301
    return [
        program(ray_marcher, floats(101 * side, 75 * side, 2), floats(7, 3)),
        program(hash_grid_grad, floats(251 * scale, 33, 3), floats(6, 16381, 2), floats(12, 32), floats(32, 4)),
        program(
            gaussian_splatting, floats(3001 * scale, 2), floats(splats, 3), floats(splats, 2, 2), floats(splats, 3)
        ),
        program(non_maximum_suppression, integers(5 * scale, 3001, 4, below=64), floats(5 * scale, 3001)),
        program(augment_images, integers(5 * scale, 211, 187, 3, below=256, dtype="uint8"), floats(5 * scale)),
        program(volume_network_grad, floats(scale, 2, 25, 31, 27), floats(12, 2, 3, 3, 3), floats(20, 12, 3, 3, 3)),
    ]
