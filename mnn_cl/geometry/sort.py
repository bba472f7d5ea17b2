"""Putting elements in order, and choosing among boxes that are in order."""

from dataclasses import dataclass

import numpy as np

from .gather import arange, take_along_axis
from .movement import concat
from .node import ANY_CHAIN, Node, Primitive
from .reduction import reduce
from .symbolic import hint
from .tensor import Tensor, apply, full, where

MANY = 1 << 19
"""Elements that are worth the further launches of choosing in two steps."""


@dataclass(frozen=True)
class Sort(Primitive):
    """The int32 positions that sort each of [row, length], as many as the node has columns.

    Equal elements keep their order in both directions, and NaN is the largest.
    """

    descending: bool

    def evaluate(self, node: Node, *inputs: np.ndarray) -> np.ndarray:
        x = inputs[0]
        if not self.descending:
            return np.argsort(x, kind="stable")[:, : node.shape[1]]
        return x.shape[1] - 1 - np.argsort(x[:, ::-1], kind="stable")[:, ::-1][:, : node.shape[1]]

    def flops(self, node: Node) -> int:
        return node.shape[0] * node.inputs[0].view.shape[1] * node.shape[1].bit_length()

    def load_allowance(self, node: Node, index: int) -> int:
        return ANY_CHAIN


@dataclass(frozen=True)
class Suppress(Primitive):
    """Greedy non-maximum suppression of [row, box, (low y, low x, high y, high x)], which come best first.

    The other inputs are [row]: how many boxes take part, and the intersection over union that a kept box tolerates.
    The result is the int32 positions of the boxes that are kept, as many as the node has columns, then -1.
    """

    def evaluate(self, node: Node, *inputs: np.ndarray) -> np.ndarray:
        result = np.full(node.shape, -1)
        for kept, boxes, count, threshold in zip(result, *inputs):
            low, high, remaining = boxes[:, :2], boxes[:, 2:], np.arange(count)
            areas = (high - low).prod(1)
            for slot in range(len(kept)):
                if not len(remaining):
                    break
                kept[slot] = best = remaining[0]
                rest = remaining[1:]
                shared = (np.minimum(high[best], high[rest]) - np.maximum(low[best], low[rest])).clip(0).prod(1)
                remaining = rest[~(shared / (areas[best] + areas[rest] - shared) > threshold)]
        return result


def argsort(x: Tensor, axis: int = -1, descending: bool = False, count: int | None = None) -> Tensor:
    """The first `count` of the int32 positions that sort `x` along `axis`. See `Sort`."""
    moved = x.moveaxis(axis, -1)
    *others, length = moved.shape
    count = length if count is None else count
    if not 0 <= count <= length:
        raise ValueError(f"cannot take {count} elements from an axis of size {length}")
    if x.size == 0:
        return full((*others, count), 0, np.int32).moveaxis(-1, axis)
    return _first_of_rows(moved.reshape(-1, length), descending, count).reshape(*others, count).moveaxis(-1, axis)


def _first_of_rows(x: Tensor, descending: bool, count: int) -> Tensor:
    """A few of many lie in the chunks whose own first elements come first, and those take only a reduction to find."""
    rows, length = x.shape
    chunk = next((size for size in (256, 32) if hint(length) >= 8 * size * hint(count)), None)
    if not chunk or not count or hint(x.size) < MANY:
        return apply(Sort(descending), [x], (rows, count), np.int32)
    even = length // chunk * chunk
    chunks = x[:, :even].reshape(rows, -1, chunk)
    best = _first_of_rows(_leaders(chunks, descending), descending, count)
    best = take_along_axis(best, argsort(best), 1)[..., None]  # equal elements keep their order
    picked = take_along_axis(chunks, best.expand(rows, count, chunk), 1).reshape(rows, -1)
    positions = (best * chunk + arange(chunk)).reshape(rows, -1)
    rest = (arange(length - even) + even).expand(rows, length - even)
    order = _first_of_rows(concat([picked, x[:, even:]], 1), descending, count)
    return take_along_axis(concat([positions, rest], 1), order, 1)


def _leaders(chunks: Tensor, descending: bool) -> Tensor:
    if descending or chunks.dtype.kind != "f":
        return reduce("max" if descending else "min", chunks, [2])
    lowest = reduce("min", where(chunks.map("isnan"), np.inf, chunks), [2])
    return where(reduce("min", chunks.map("isnan"), [2]), np.nan, lowest)


def suppress(boxes: Tensor, counts: Tensor, threshold: Tensor, limit: int) -> Tensor:
    """See `Suppress`."""
    rows = boxes.shape[0]
    inputs = [boxes.astype(np.float32), counts, threshold.astype(np.float32).expand(rows)]
    return apply(Suppress(), inputs, (rows, limit), np.int32)
