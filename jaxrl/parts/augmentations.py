"""Random changes to uint8 images. They stay uint8, which the native kernels need."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.support.errors import UserError

LARGEST_SHIFT, LARGEST_CUTOUT = 12 / 64, 24 / 64  # Of a side.


def augment_images(name: str, obs: Any, key: jax.Array) -> Any:
    """Changes each image of a batch of observations in its own way. Other parts stay.

    `name` is crop, cutout, flip, rotate, grey or convolution.
    """
    if name not in AUGMENTATIONS:
        raise UserError(f"{name!r} is not one of the augmentations {', '.join(AUGMENTATIONS)}.")

    def changed(part: jax.Array) -> jax.Array:
        if part.ndim != 4 or part.dtype != jnp.uint8:
            return part
        return jax.vmap(AUGMENTATIONS[name])(part, jax.random.split(key, len(part)))

    return jax.tree.map(changed, obs)


def _crop(image: jax.Array, key: jax.Array) -> jax.Array:
    """Repeats the edges, and cuts out a window of the old size."""
    margins = [max(1, round(LARGEST_SHIFT * side)) for side in image.shape[:2]]
    padded = jnp.pad(image, [*((x, x) for x in margins), (0, 0)], mode="edge")
    top, left = jax.random.randint(key, (2,), 0, 2 * jnp.array(margins) + 1)
    return jax.lax.dynamic_slice(padded, (top, left, 0), image.shape)


def _cutout(image: jax.Array, key: jax.Array) -> jax.Array:
    """Paints one rectangle black."""
    centre, size = jax.random.uniform(key, (2, 2))
    rows, columns = (
        abs((jnp.arange(side) + 0.5) / side - centre[i]) < LARGEST_CUTOUT * (1 + size[i]) / 4
        for i, side in enumerate(image.shape[:2])
    )
    return jnp.where((rows[:, None] & columns)[..., None], 0, image)


def _flip(image: jax.Array, key: jax.Array) -> jax.Array:
    return jnp.where(jax.random.bernoulli(key), image[:, ::-1], image)


def _rotate(image: jax.Array, key: jax.Array) -> jax.Array:
    """By a whole number of right angles, or of half turns if the image is not square."""
    turns = range(0, 4, 1 if image.shape[0] == image.shape[1] else 2)
    return jax.random.choice(key, jnp.stack([jnp.rot90(image, count) for count in turns]))


def _grey(image: jax.Array, key: jax.Array) -> jax.Array:
    frames = _as_colour_frames(image)
    luminance = (frames * jnp.array([0.299, 0.587, 0.114])).sum(-1, keepdims=True)
    return _as_bytes(luminance.repeat(3, -1)).reshape(image.shape)


def _convolution(image: jax.Array, key: jax.Array) -> jax.Array:
    """By a random 3 x 3 kernel, which changes colours and textures (Lee et al., 2020)."""
    kernel = jax.nn.initializers.glorot_normal()(key, (3, 3, 3, 3))
    padded = jnp.pad(_as_colour_frames(image), [(1, 1), (1, 1), (0, 0), (0, 0)], mode="edge")
    height, width, _ = image.shape
    taps = (
        padded[y : y + height, x : x + width] @ kernel[y, x] for y in range(3) for x in range(3)
    )
    return _as_bytes(abs(sum(taps, jnp.zeros(())))).reshape(image.shape)


def _as_colour_frames(image: jax.Array) -> jax.Array:
    if image.shape[-1] % 3:
        raise UserError(f"This augmentation needs RGB frames, not {image.shape[-1]} channels.")
    return image.reshape(*image.shape[:2], -1, 3).astype(jnp.float32)


def _as_bytes(values: jax.Array) -> jax.Array:
    return values.round().clip(0, 255).astype(jnp.uint8)


AUGMENTATIONS = {
    "crop": _crop,
    "cutout": _cutout,
    "flip": _flip,
    "rotate": _rotate,
    "grey": _grey,
    "convolution": _convolution,
}
