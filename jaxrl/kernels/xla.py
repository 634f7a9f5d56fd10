"""XLA's own convolution and max-pool: the fast choice on GPUs and TPUs."""

import jax
import jax.numpy as jnp
from jax import lax

NHWC = ("NHWC", "HWIO", "NHWC")


def conv(x: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    """An NHWC image convolved with an HWIO kernel."""
    # Accelerators round float32 operands to fewer bits unless they are told not to.
    precision = lax.Precision.HIGHEST if x.dtype == jnp.float32 else lax.Precision.DEFAULT
    return lax.conv_general_dilated(
        x, kernel, (stride,) * 2, [(padding,) * 2] * 2, dimension_numbers=NHWC, precision=precision
    )


def max_pool(x: jax.Array) -> jax.Array:
    """The 3 x 3 max-pool of stride 2, padded by 1 on both sides (which `SAME` is not)."""
    padding = ((0, 0), (1, 1), (1, 1), (0, 0))
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)
