"""Decides where each stored node lies: in a buffer, in an NC4HW4 image, or inside the raster that would copy it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..errors import UnsupportedOperator
from ..geometry.fusion import Group, is_computed
from ..geometry.gather import Resample
from ..geometry.node import Elementwise, Node, Raster
from ..geometry.product import MatMul
from ..geometry.symbolic import hint, room_for
from ..geometry.tensor import whole
from ..geometry.view import View, ceil_div, compose, contiguous, invert, strided
from ..geometry.window import Sliding
from ..reports import HEAD_BYTES
from .target import Target


@dataclass(frozen=True)
class ImageLayout:
    """NC4HW4: element (n, h, w, c) is lane c % 4 of pixel (c / 4 * W + w, n * H + h).

    Views see the image as an array whose addresses hold c, w and the row in separate bit fields. Accessors take the
    fields apart, so an image is only one more choice of strides.
    """

    columns: int
    rows: int
    channels: int

    @property
    def width(self) -> int:
        return ceil_div(self.channels, 4) * self.columns

    @property
    def column_shift(self) -> int:
        return max((self.channels - 1).bit_length(), 2)

    @property
    def row_shift(self) -> int:
        return self.column_shift + (self.columns - 1).bit_length()


@dataclass(eq=False)
class Storage:
    """The memory of one node, and of those placed inside it."""

    node: Node
    dtype: np.dtype
    image: ImageLayout | None = None
    head_bytes: int = 0
    """What its buffer keeps for reports, before all tensors. Inputs, results and constants have no such head."""

    @cached_property
    def nbytes(self) -> int:
        elements = 4 * self.image.width * self.image.rows if self.image else self.node.size
        return room_for(elements * self.dtype.itemsize)


@dataclass(frozen=True)
class Place:
    storage: Storage
    view: View


class Placement:
    def __init__(self, groups: Sequence[Group], outputs: Sequence[Node], target: Target) -> None:
        self.target = target
        self.places: dict[Node, Place] = {}
        self.scratch_copies: dict[Node, Node] = {}
        """For an image that some view cannot address, a copy of it in a buffer."""
        self._reads: dict[Node, list[View]] = defaultdict(list)
        self._constants: dict[bytes, Place] = {}
        for group in groups:
            for node, view in group.reads:
                self._reads[node].append(view)
        self._results = set(outputs)
        for node in outputs:
            self._in_buffer(node, node.dtype)
        self._writers = {node: group for group in groups for node in group.outputs}
        # Consumers come first, so that a raster is placed before the nodes that might lie inside it.
        for group in reversed(groups):
            for node in group.outputs:
                if node not in self.places and not self._in_image(node, group):
                    self._in_buffer(node, target.storage_type(node))
            if isinstance(group.anchor.primitive, Raster):
                self._inside_raster(group.anchor, group.anchor.primitive.targets)
        self.largest_bytes = max((place.storage.nbytes for place in self.places.values()), default=0)

    def locate(self, node: Node, view: View) -> Place:
        """The addresses of a view of a node."""
        place = self._place(node)
        if addresses := compose(view, place.view):
            return Place(place.storage, addresses)
        return self.locate(self.scratch_copies[node], view)

    def _place(self, node: Node) -> Place:
        if node.is_constant:
            if node.key not in self._constants:
                self._constants[node.key] = self._in_buffer(node, node.dtype)
            return self._constants[node.key]
        return self.places.get(node) or self._in_buffer(node, node.dtype)

    def _in_buffer(self, node: Node, dtype: np.dtype) -> Place:
        in_arena = is_computed(node) and node not in self._results
        storage = Storage(node, dtype, head_bytes=HEAD_BYTES * in_arena)
        if node.size + storage.head_bytes >= 1 << 31:
            raise UnsupportedOperator(
                f"node {node.origin!r} needs a tensor of {node.shape}: the limit is 2^31 elements"
            )
        self.places[node] = Place(storage, contiguous(node.shape))
        return self.places[node]

    def _suits_image(self, node: Node, group: Group) -> bool:
        """Whether its writer stores whole pixels."""
        primitive = group.anchor.primitive
        if not self.target.images or len(node.shape) != 4 or node.dtype not in (np.float16, np.float32):
            return False
        if isinstance(primitive, Raster):
            strides = contiguous(node.shape).axes
            return all(
                len(target.shape) == 4
                and all(not ours or ours[0].stride == theirs[0].stride for ours, theirs in zip(target.axes, strides))
                and target.offset % node.shape[3] % 4 == 0
                for target in primitive.targets
            )
        return isinstance(primitive, Sliding | Resample | Elementwise) or primitive == MatMul(batch_axes=0)

    def _in_image(self, node: Node, group: Group) -> bool:
        if not self._suits_image(node, group) or not self.target.device.image_size:
            return False
        n, height, width, channels = node.shape
        image = ImageLayout(width, n * height, channels)
        max_width, max_height = self.target.device.image_size
        if image.width > max_width or image.rows > max_height or image.rows << image.row_shift >= 1 << 31:
            return False
        view = strided(node.shape, (height << image.row_shift, 1 << image.row_shift, 1 << image.column_shift, 1))
        dtype = self.target.storage_type(node)
        self.places[node] = Place(Storage(node, dtype, image), view)
        if not all(compose(read, view) for read in self._reads[node]):
            self.scratch_copies[node] = Node(Raster((contiguous(node.shape),)), [whole(node)], node.shape, node.dtype)
            self.scratch_copies[node].origin = node.origin
            self._in_buffer(self.scratch_copies[node], dtype)
        return True

    def _inside_raster(self, raster: Node, targets: Sequence[View]) -> None:
        """Let producers write straight into the raster's regions, so that nothing is left to copy."""
        home = self.places[raster]
        for source, target in zip(raster.inputs, targets):
            node = source.node
            if home.storage.image or node in self.places or not is_computed(node) or node not in self._writers:
                continue
            if self.target.storage_type(node).itemsize > self.target.storage_type(raster).itemsize:
                continue  # it has overflowed, so the copy must be there to report that the raster does too
            back = invert(source.view, node.shape)
            region = compose(target, home.view)
            view = back and region and compose(back, region)
            if not view or self._suits_image(node, self._writers[node]):
                continue
            reads = self._reads[node]
            regions = node.primitive.targets if isinstance(node.primitive, Raster) else ()
            # Storing lane by lane beats a transposing copy only for few lanes, and only if nothing else has to read it.
            scatters = bool(node.shape) and view.step(-1) != contiguous(node.shape).step(-1)
            if scatters and (len(reads) > 1 or (hint(node.shape[-1]) >= 16 and hint(node.size) >= 1 << 16)):
                continue
            if all(compose(other, view) for other in (*reads, *regions)):
                self.places[node] = Place(home.storage, view)
