"""What a plan is made for: a device, and the user's choices."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod

import numpy as np

from ..device import Capabilities
from ..geometry.node import Node
from ..geometry.symbolic import always_divides, hint, is_open


@dataclass(frozen=True, eq=False)
class Target:
    device: Capabilities
    precision: str | None = None
    images: bool = False
    portable: bool = False
    matrix: tuple[str, ...] = ()
    """The matrix instructions to use."""
    chains: bool = False
    """Whether small units may be joined into one launch."""
    in_chain: bool = False
    """Whether this is the target of such a unit, which has to leave room for others on its compute unit."""
    wide: set[str] = field(default_factory=set)
    """The model's nodes that are kept in float32: those that overflowed, and those that sort, lest values tie."""
    programs: dict[Hashable, dict[Hashable, set[str]]] = field(default_factory=dict)
    """For each kind of product, the tilings chosen so far and the model's nodes that they were chosen for."""
    _magnitudes: dict[bytes, float] = field(default_factory=dict)

    @property
    def description(self) -> str:
        numbers = "fp16 storage" if self.precision == "fp16" else self.precision or "the model's types"
        plain = "half arithmetic" if self.half_arithmetic and self.precision == "fp16" else "float arithmetic"
        sums = f"matrix instructions ({', '.join(self.matrix)})" if self.matrix else plain
        return f"{numbers} in {'images' if self.images else 'buffers'}, {sums}"

    @property
    def half_arithmetic(self) -> bool:
        """GPUs that have it multiply halves at twice the rate. Most CPUs only emulate it."""
        return self.device.half_arithmetic and not self.is_cpu

    @property
    def cores(self) -> tuple[str, ...]:
        """What products may use besides registers. A tuning result holds only for the same choice."""
        return ("local",) * self.device.fast_local_memory + self.matrix

    @property
    def fuses_attention(self) -> bool:
        return self.device.fast_local_memory and self.local_memory >= 32 << 10

    @property
    def is_cpu(self) -> bool:
        """Whether to give each core a few long work-items, in place of a GPU's many short ones."""
        return self.device.kind == "cpu" and not self.device.cuts_loops

    @property
    def group_size(self) -> int:
        """The most work-items in a group. Every GPU takes 256, and few gain from more."""
        return min(128 if self.in_chain else 256, 1 << self.device.max_group_size.bit_length() - 1)

    @property
    def local_memory(self) -> int:
        return min(self.device.local_memory, 32 << 10)

    @property
    def busy_items(self) -> int:
        """About how many work-items keep the whole device busy."""
        return self.device.compute_units * (4 if self.is_cpu else 512)

    def for_node(self, node: Node) -> "Target":
        sizes = [node.size, *(prod(x.view.shape) for x in node.inputs[:1] if not x.node.is_constant)]
        is_small = max(map(hint, sizes)) < 22e5 and hint(node.primitive.flops(node)) < 25e8
        return self._in_chain if self.chains and is_small else self

    @cached_property
    def _in_chain(self) -> "Target":
        return replace(self, in_chain=True)

    def smaller(self) -> "Target":
        """What to try when a kernel does not build or launch: smaller groups, and no matrix instructions."""
        device = replace(self.device, max_group_size=max(self.group_size // 4, 1))
        return replace(self, device=device, matrix=(), chains=False, in_chain=False)

    def vector(self, extent: int) -> int:
        """How many elements to move at a time along an axis of this extent."""
        widest = self.device.vector_width if self.is_cpu and not self.images else 4
        dividing = [width for width in (16, 8, 4) if width <= widest and always_divides(width, extent)]
        extent = 64 if is_open(extent) else extent
        if dividing and (dividing[0] >= 8 or extent < 64):
            return dividing[0]
        return widest if extent >= 64 else 4 if extent > 4 or self.images else 1

    def storage_type(self, node: Node) -> np.dtype:
        """How a tensor between two kernels is stored."""
        if node.dtype not in (np.float16, np.float32):
            return node.dtype
        narrow = self.precision == "fp16" or (self.precision is None and node.dtype == np.float16)
        return np.dtype(np.float16 if narrow and not node.is_huge and node.origin not in self.wide else np.float32)

    def magnitude(self, weights: Node) -> float:
        """The largest absolute value among these constants."""
        if weights.key not in self._magnitudes:
            values = weights.evaluate()
            self._magnitudes[weights.key] = float(np.maximum(values.max(), -values.min()))
        return self._magnitudes[weights.key]
