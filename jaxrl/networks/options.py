"""The settings of a network."""

import re
from typing import Annotated, Literal

from jaxrl.core.spaces import Box, Space, Spec, is_image
from jaxrl.networks.layers import Scheme
from jaxrl.support.errors import UserError
from jaxrl.support.settings import Count, Fraction, Index, Range, settings

ID_TYPES, MOST_IDS = ("int16", "int32"), 2**20
type Layers = tuple[tuple[int, ...], ...]
Activation = Literal["tanh", "relu", "leaky_relu"]
CONVOLUTION_SETTINGS = (
    *("channels", "conv_channels", "conv_sizes", "conv_strides", "part_convs", "image_pooling"),
    *("image_features", "pool_padding", "block_units", "block_norm", "patch_size"),
    *("contrast_filters", "sparse_images", "position_features"),
)
# These describe the built-in torso, which a user's network replaces.
TORSO_SETTINGS = (
    *CONVOLUTION_SETTINGS,
    *("embedding_size", "embedding_balance", "encoder_sizes", "sparse_inputs"),
    *("encoder_activation", "merge_sizes", "unread_parts"),
)


@settings
class NetworkSettings:
    """The network."""

    channels: tuple[Count, ...] = (16, 32, 32)
    """Channels of each IMPALA block, for images."""
    block_units: tuple[Index, ...] = ()
    """Residual units in each IMPALA block; by default two."""
    block_norm: bool = False
    """In IMPALA's blocks, standardise each image's features as a whole before every relu."""
    patch_size: Count = 1
    """IMPALA's trunk reads squares of this side as single pixels, which is cheaper."""
    contrast_filters: bool = False
    """IMPALA's first convolution answers to contrast ten times as strongly as to flat colour."""
    pool_padding: Literal["both", "after"] = "both"
    """Where IMPALA's max-pools pad an even side: as PyTorch does, or as TensorFlow's SAME."""
    conv_channels: tuple[Count, ...] = ()
    """Channels of plain convolutions, in place of IMPALA's blocks and on any other grid too."""
    conv_sizes: tuple[Count, ...] = ()
    """The side of each one's kernel."""
    conv_strides: tuple[Count, ...] = ()
    """Each one's stride."""
    sparse_images: bool = True
    """On a CPU, the first of those skips an image's zeros. That is slower if it has few."""
    part_convs: tuple[str, ...] = ()
    """A named part's own, each as channels:size:stride:padding, as in 'map 16:5:2:0 32:3:1:1'."""
    unread_parts: tuple[str, ...] = ()
    """Parts of the observation that the network leaves out. A lone part is always read."""
    embedding_size: Index = 0
    """Read each value of an int16 or int32 observation as an id, with a learnt vector this long."""
    embedding_balance: Fraction = 0.0
    """Divide an id's vector by its count in the observation to this power: rare ids stand out."""
    image_pooling: bool = False
    """For images, average the features over their positions instead of flattening (Impoola)."""
    position_features: Index = 0
    """Beside that average, keep this many features of each position, which say where things are."""
    image_features: Index = 256
    """Width of the dense layer after an image's convolutions; 0 leaves it out."""
    encoder_sizes: tuple[Count, ...] = ()
    """Layers that all heads share, for observations that are not images."""
    sparse_inputs: bool = False
    """Those observations are mostly zeros, which the first of those layers skips on a CPU."""
    encoder_activation: Activation = "relu"
    """Activation in the encoder, apart from IMPALA's blocks."""
    merge_sizes: tuple[Count, ...] = ()
    """Layers that all heads share, once the parts of an observation are joined."""
    recurrent: bool = False
    """Put an LSTM between the encoder and the heads. It starts each episode afresh."""
    memory: str | None = None
    """module:Class of a Flax recurrent cell, as in flax.linen:GRUCell, in place of that LSTM."""
    lstm_size: Count = 128
    """The width of either."""
    separate_lstms: bool = False
    """The value heads have a memory of their own."""
    head_sizes: tuple[Count, ...] = (64, 64)
    """Hidden layers of the policy head and of each value head; none makes them linear."""
    activation: Activation = "tanh"
    """Activation in the heads."""
    layer_norm: bool = False
    """Put LayerNorm before the activation of each plain convolution and hidden dense layer."""
    init: Scheme = "orthogonal"
    """Starting weights. torch: PyTorch's defaults with orthogonal outputs; fan-in: without."""
    start_log_std: Annotated[float, Range(-20, 5)] = 0.0
    """For Box actions, the logarithm of the policy's first standard deviation."""
    start_action: tuple[float, ...] = ()
    """For Box actions, the policy's first mean; zeros by default."""

    def parts_read(self, spec: Spec) -> dict[str, Space]:
        read = {name: x for name, x in spec.parts.items() if name not in self.unread_parts}
        return read or spec.parts

    def embeds(self, space: Space) -> bool:
        if not (self.embedding_size and isinstance(space, Box) and space.dtype in ID_TYPES):
            return False
        low, high = space.bounds[0].min(), space.bounds[1].max()
        if low < 0 or high >= MOST_IDS or not space.shape:
            raise UserError(
                f"embedding_size needs arrays of ids with bounds from 0 to at most "
                f"{MOST_IDS - 1:,}, and {space} has {low} to {high}."
            )
        return True

    def convolutions(self, part: str) -> Layers:
        general = zip(self.conv_channels, self.conv_sizes, self.conv_strides, strict=False)
        return self.convolutions_by_part().get(part, tuple(general))

    def convolutions_by_part(self) -> dict[str, Layers]:
        for text in self.part_convs:
            if not re.fullmatch(r"\S+( +([1-9]\d*:){3}\d+)+", text.strip()):
                raise UserError(
                    f"part_convs holds {text!r}. Each entry is a part's name and then "
                    "channels:size:stride:padding for each layer, as in 'map 16:5:2:0 32:3:1:1'."
                )
        return {
            part: tuple(tuple(map(int, layer.split(":"))) for layer in layers)
            for part, *layers in map(str.split, self.part_convs)
        }

    def skips_zeros(self, space: Space, part: str) -> bool:
        """Only a layer that takes the observation itself may, since it passes no gradient back."""
        convolved = is_image(space) or (len(space.shape) == 3 and self.convolutions(part))
        return self.sparse_inputs and bool(space.shape) and not (convolved or self.embeds(space))

    def check(self) -> None:
        if not self.channels:
            raise UserError("channels needs at least one block.")
        if self.block_units and len(self.block_units) != len(self.channels):
            raise UserError(
                f"channels is {list(self.channels)} and block_units is {list(self.block_units)}. "
                "Each needs a number for every block, so give both."
            )
        if self.conv_channels and not (
            len(self.conv_channels) == len(self.conv_sizes) == len(self.conv_strides)
        ):
            raise UserError("conv_channels, conv_sizes and conv_strides must be equally long.")
        self.convolutions_by_part()
        if self.memory and not self.recurrent:
            raise UserError("memory names a recurrent cell, so recurrent cannot be off.")
