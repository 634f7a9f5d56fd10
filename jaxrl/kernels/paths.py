"""Chooses how layers are computed. All paths take the same weights."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import jax
import jax.numpy as jnp

from jaxrl.backend.cores import cpu_count
from jaxrl.kernels import portable, xla
from jaxrl.kernels.cuda import build as cuda_build
from jaxrl.kernels.cuda import trunk as cuda_trunk
from jaxrl.kernels.cuda import verdicts
from jaxrl.kernels.native import build, mlp, product, rectified, sparse, trunk
from jaxrl.support.errors import UserError

# On a smaller dense layer, such as IMPALA's, ours gains too little to be worth compiling.
LARGE_KERNEL = 2**20
FALL_BACK = "No native kernel ({}), so the slower portable path runs."


@dataclasses.dataclass(frozen=True)
class Kernels:
    path: Literal["xla", "portable", "native"] = "xla"
    bfloat16: bool = False
    native_mlp: bool = False
    """Stacks of small dense layers run in C++, whatever the path of the others."""
    native_relus: bool = False
    """So do wide heads of relus."""
    cuda_trunk: bool = False
    """On the `xla` path, IMPALA trunks run in our CUDA kernel."""

    @property
    def name(self) -> str:
        return "native" if self.native_mlp or self.native_relus or self.cuda_trunk else self.path

    @property
    def precision(self) -> str:
        return "bfloat16" if self.bfloat16 else "float32"

    @property
    def micro_batch(self) -> int | None:
        """Images per gradient call: on a CPU, few enough that their activations stay near."""
        if self.path == "native":
            return max(128, self.trunk_batch)
        return 32 if self.path == "portable" else None

    @property
    def trunk_batch(self) -> int:
        """The same for the native IMPALA trunk, which keeps a third of a megabyte of each."""
        every_core_busy = 2 * trunk.IMAGES_PER_SHARE * cpu_count()
        return max(256 if self.bfloat16 else 32, every_core_busy)

    @property
    def vector_batch(self) -> int | None:
        """The same for observations without images."""
        return None if self.path == "xla" else 2048

    def conv(self, x: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
        if self.path == "native" and x.dtype == jnp.uint8 and not padding:
            return sparse.conv(x, kernel, stride)
        if self.path == "native" and not self.bfloat16 and product.fits(x):
            return product.conv(x.astype(jnp.float32), kernel, stride, padding)
        dtype = jnp.dtype(self.precision)
        conv = xla.conv if self.path == "xla" else portable.conv
        return conv(x.astype(dtype), kernel.astype(dtype), stride, padding)

    def matmul(self, x: jax.Array, kernel: jax.Array, mostly_zero: bool = False) -> jax.Array:
        """`mostly_zero` is for an observation, which needs no gradient."""
        if mostly_zero and self.path == "native":
            return sparse.matmul(x, kernel)
        x = x.astype(jnp.float32) if x.dtype == bool else x
        if self.path == "native" and kernel.size >= LARGE_KERNEL and product.fits(x):
            return product.matmul(x, kernel)
        return x @ kernel if self.path == "xla" else portable.matmul(x, kernel)

    def add_bias(self, x: jax.Array, bias: jax.Array) -> jax.Array:
        """An accelerator waits on memory, so there the sum stays as narrow as `x`."""
        return xla.add_bias(x, bias) if self.path == "xla" else x.astype(jnp.float32) + bias

    def max_pool(
        self, x: jax.Array, bias: jax.Array, signs: bool
    ) -> tuple[jax.Array, jax.Array | None]:
        """As `xla.max_pool`. A bias changes no winner, so it is added to the smaller array."""
        if self.path == "xla":
            return xla.max_pool(x, bias, signs)
        return self.add_bias(portable.max_pool(x), bias), None

    def __str__(self) -> str:
        names = {"xla": "XLA's kernels", "portable": "portable JAX", "native": "native C++ kernel"}
        name = "native CUDA kernel" if self.cuda_trunk else names[self.name]
        return f"{name}, {self.precision}"


def choose(
    path: str,
    precision: str,
    trunk_shapes: Sequence[trunk.Design],
    sparse_shapes: Sequence[tuple[int, ...]] = (),
    convolves: bool = False,
) -> tuple[Kernels, str | None]:
    """The fastest path that works here, and a line for the user if that is a fall-back.

    Builds the native kernel for each of `trunk_shapes` and `sparse_shapes`, which may take some
    seconds. `convolves` is for a network of plain convolutions. A GPU's is `with_cuda_trunk`.
    """
    on_cpu = jax.default_backend() == "cpu"
    if not trunk_shapes and not convolves and precision != "float32":
        unused = "bfloat16 is for convolutions, and this network has none."
        kernels, notice = choose(path, "float32", [], sparse_shapes)
        return kernels, unused if precision == "bfloat16" else notice
    if not on_cpu and path != "portable":
        kernels = Kernels("xla", precision != "float32")
        if path == "native" and not suits_cuda_trunk(kernels, trunk_shapes):
            raise UserError(
                f"This run is on a {jax.default_backend()}. Away from a CPU, the native kernel is "
                "for NVIDIA GPUs, bfloat16 and plain IMPALA trunks of 16 or 32 channels."
            )
        return kernels, None
    if path == "xla":
        return Kernels("xla", precision == "bfloat16"), None
    fall_back = Kernels("portable", precision == "bfloat16")
    if path == "portable" or not (trunk_shapes or sparse_shapes or convolves):
        return fall_back, None
    try:
        # Only the trunk is faster in bfloat16 on a CPU.
        suits = precision == "auto" and bool(trunk_shapes) and build.has_bfloat16()
        bfloat16 = suits or precision == "bfloat16"
        if convolves:
            product.load()
        for shape in sparse_shapes:
            sparse.load(shape)
        for design in trunk_shapes:
            trunk.load(design, bfloat16)
    except build.BuildError as error:
        if path == "native":
            raise UserError(f"The native kernel cannot be built: {error}.") from None
        return fall_back, FALL_BACK.format(error)
    return Kernels("native", bfloat16), None


def suits_cuda_trunk(kernels: Kernels, designs: Sequence[trunk.Design]) -> bool:
    served = bool(designs) and all(map(cuda_trunk.serves, designs))
    return served and kernels.path == "xla" and kernels.bfloat16 and cuda_build.has_gpu()


def with_cuda_trunk(
    kernels: Kernels, designs: Sequence[trunk.Design], trial: str, needed: bool
) -> tuple[Kernels, str | None]:
    """If it wins its `trial` for each design, or else why not. If `needed`, it may be slow."""
    for design in designs:
        verdict = verdicts.verdict(trial, design, needed=needed)
        if not (verdict.agrees if needed else verdict.wins):
            return kernels, verdict.reason
        try:
            cuda_trunk.load(design)
        except build.BuildError as error:
            return kernels, str(error)
    return dataclasses.replace(kernels, cuda_trunk=True), None


def with_native_mlp(kernels: Kernels, wide: bool = False) -> tuple[Kernels, str | None]:
    """As `choose`, for training a network of small dense layers, or `wide` heads."""
    try:
        (rectified if wide else mlp).load()
    except build.BuildError as error:
        return kernels, FALL_BACK.format(error)
    return dataclasses.replace(kernels, native_mlp=not wide, native_relus=wide), None
