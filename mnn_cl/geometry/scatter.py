"""Writing at positions that a tensor gives. The one primitive combines 32-bit values, which GPUs do atomically."""

from dataclasses import dataclass
from math import prod

import numpy as np

from .gather import arange, as_rows, check_indices, take_along_axis
from .movement import concat, pad
from .node import ANY_CHAIN, Node, Primitive
from .reduction import identity, reduce
from .scalar import FUNCTIONS
from .scan import scan
from .sort import argsort
from .symbolic import hint
from .tensor import Tensor, apply, elementwise, full, where
from .variable import planned_once

_COPIES = (16384, 512)


@dataclass(frozen=True)
class Scatter(Primitive):
    """`data`, with each updates[o, j, i] combined into [o, indices[o, j, i], i] by "add", "mul", "max" or "min".

    A negative index counts from the end. Updates arrive in any order.
    """

    function: str

    def evaluate(self, node: Node, *inputs: np.ndarray) -> np.ndarray:
        data, indices, updates = inputs
        result = data.copy()
        outer, inner = np.arange(data.shape[0])[:, None, None], np.arange(data.shape[2])
        FUNCTIONS[self.function].at(result, (outer, indices, inner), updates)  # type: ignore[attr-defined]
        return result

    def flops(self, node: Node) -> int:
        return prod(node.inputs[1].view.shape)

    def load_allowance(self, node: Node, index: int) -> int:
        return ANY_CHAIN


def scatter(data: Tensor, indices: Tensor, updates: Tensor, axis: int, function: str | None = None) -> Tensor:
    """The reverse of `take_along_axis`. Without a `function` to combine them, the last update of a place wins."""
    axis = data.axis(axis)
    check_indices(indices, data.shape[axis])
    outside_axis = {(x.ndim, x.shape[:axis], x.shape[axis + 1 :], x.dtype) for x in (data, updates)}
    if len(outside_axis) > 1:
        raise ValueError(f"updates of {updates.dtype}{list(updates.shape)} do not fit the data outside axis {axis}")
    if updates.size == 0:
        return data
    shape = data.shape
    data, indices, updates = (as_rows(x, axis) for x in (data, indices.expand(*updates.shape), updates))
    if function is None:
        winners = _last_updates(indices, data.shape[1])
        result = where(winners < 0, data, _pick(updates, winners.maximum(0)))
    elif data.dtype.itemsize == 8:
        result = _scatter_in_order(data, indices, updates, function)
    else:
        wide = data.dtype if data.dtype.itemsize == 4 else np.float32 if data.dtype.kind == "f" else np.int32
        result = _scatter_atomically(data.astype(wide), indices, updates.astype(wide), function)
    return result.astype(data.dtype).reshape(*shape)


def _scatter_atomically(data: Tensor, indices: Tensor, updates: Tensor, function: str) -> Tensor:
    """Many updates for few places, as in a histogram, would queue up. So they take turns among copies of the places."""
    outer, size, inner = data.shape
    count = next((count for count in _COPIES if hint(updates.shape[1]) >= 16 * count * hint(size)), None)
    if not count:
        return apply(Scatter(function), [data, indices, updates], data.shape, data.dtype)
    reduction = {"add": "sum", "mul": "prod"}.get(function, function)
    nothing, widths = identity(reduction, data.dtype), [(0, 0), (0, -updates.shape[1] % count), (0, 0)]
    spread = [x.reshape(outer, -1, count * inner) for x in (pad(indices, widths), pad(updates, widths, nothing))]
    shape = (outer, size, count * inner)
    copies = apply(Scatter(function), [full(shape, nothing, data.dtype), *spread], shape, data.dtype)
    return elementwise(function, data, reduce(reduction, copies.reshape(outer, size, count, inner), [2]))


def _without_repeats(indices: Tensor) -> Tensor:
    """Indices that are broadcast over whole rows need only be looked at once."""
    for axis in (0, 2):
        if not any(digit.stride for digit in indices.view.axes[axis]):
            indices = indices.slice(axis, 0, 1)
    return indices


def _pick(x: Tensor, positions: Tensor) -> Tensor:
    return take_along_axis(x, positions.expand(x.shape[0], positions.shape[1], x.shape[2]), 1)


def _last_updates(indices: Tensor, size: int) -> Tensor:
    """For each place along an axis of `size`, the last position in `indices` that names it, or -1."""
    indices = _without_repeats(indices)
    outer, count, inner = indices.shape
    return scatter(full((outer, size, inner), -1, np.int32), indices, arange(count, 1).expand(*indices.shape), 1, "max")


def _scatter_in_order(data: Tensor, indices: Tensor, updates: Tensor, function: str) -> Tensor:
    """Without 64-bit atomics: sort the updates by place, and total each run over distances that double."""
    size, indices = data.shape[1], _without_repeats(indices)
    places = where((indices < 0) & (indices >= -size), indices + size, indices)
    order = argsort(places, 1)
    places, totals = _pick(places, order), _pick(updates, order)
    for distance in (2**power for power in range((places.shape[1] - 1).bit_length())):
        later = totals[:, distance:]
        joined = elementwise(function, totals[:, :-distance], later)
        totals = concat(
            [totals[:, :distance], where(places[:, distance:].equal(places[:, :-distance]), joined, later)], 1
        )
    ends = _last_updates(places, size)
    return where(ends < 0, data, elementwise(function, data, _pick(totals, ends.maximum(0))))


def count_nonzero(mask: Tensor) -> int:
    """Asking cuts the plan."""
    return planned_once(_count, mask).item()


def _count(mask: Tensor) -> Tensor:
    return reduce("sum", mask.astype(bool).astype(np.int32))


def flatnonzero(mask: Tensor, room: int) -> Tensor:
    """The int32 positions, in row-major order, at which `mask` is not zero. Zeros fill the rest of the `room`."""
    flags = mask.astype(bool).astype(np.int32).reshape(mask.size)
    # An element that is left out adds nothing to the place of the one before it.
    return scatter(full((room,), 0, np.int32), scan("sum", flags, 0) - 1, arange(mask.size) * flags, 0, "add")
