"""Sliding windows: convolution, deconvolution and pooling. Callers see channels first; primitives, channels last."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from math import prod
from operator import add
from typing import NamedTuple

import numpy as np

from .gather import take
from .movement import concat, pad, pad_to_multiple, unpadded
from .node import Node, Primitive
from .product import matmul, with_adjacent_channels
from .reduction import identity
from .symbolic import always_divides, hint
from .tensor import Tensor, apply, constant, full
from .view import Shape, ceil_div, row_major_strides

MAX_PHASES = 1 << 14

FEW_FILTERS = 16
"""A product with fewer columns than this spends its time on loading, or leaves lanes idle."""


class Phase(NamedTuple):
    """Along one axis, the outputs from `first` on that the same taps reach. The first tap joins `first` to `source`."""

    first: int
    source: int
    taps: list[int]


@dataclass(frozen=True)
class Window:
    """Along each spatial axis, tap t joins position p to p * stride + t * dilation - pad.

    p is in the output, or in the input if `transposed`. The output's size stands for the padding at the far end.
    """

    kernel: Shape
    strides: Shape
    dilations: Shape
    pads: Shape
    output: Shape
    transposed: bool = False

    def __post_init__(self) -> None:
        if len({len(field) for field in self._fields()}) != 1:
            raise ValueError(f"the attributes differ in their number of spatial axes: {self}")
        if min(*self.kernel, *self.strides, *self.dilations) < 1 or any(size < 0 for size in self.output):
            raise ValueError(f"the window does not fit its input: {self}")
        if self.transposed and prod(self.strides) > MAX_PHASES:
            raise ValueError(f"the strides {self.strides} of a deconvolution may multiply to at most {MAX_PHASES}")

    def _fields(self) -> tuple[Shape, Shape, Shape, Shape, Shape]:
        return self.kernel, self.strides, self.dilations, self.pads, self.output

    def axes(self, start: int, stop: int | None = None) -> "Window":
        kernel, strides, dilations, pads, output = (field[start:stop] for field in self._fields())
        return Window(kernel, strides, dilations, pads, output, self.transposed)

    def after_idle_axis(self, size: int) -> "Window":
        kernel, strides, dilations, pads, output = self._fields()
        return Window((1, *kernel), (1, *strides), (1, *dilations), (0, *pads), (size, *output), self.transposed)

    def phases(self) -> list[tuple[Phase, ...]]:
        """A transposed window has a phase for each position within its stride. Any other has just one."""
        if not self.transposed:
            return [tuple(Phase(0, -pad, list(range(size))) for size, pad in zip(self.kernel, self.pads))]

        def along(size: int, stride: int, dilation: int, pad: int, _: int) -> Iterator[Phase]:
            for first in range(stride):
                taps = [tap for tap in range(size) if (first + pad - tap * dilation) % stride == 0]
                yield Phase(first, (first + pad - min(taps, default=0) * dilation) // stride, taps)

        return list(itertools.product(*map(along, *self._fields())))

    def joined(self, axis: int, tap: int, size: int) -> tuple[slice, slice]:
        """The positions of an input of `size` and of the output that `tap` joins along `axis`."""
        near, far = (size, self.output[axis]) if self.transposed else (self.output[axis], size)
        stride, shift = self.strides[axis], tap * self.dilations[axis] - self.pads[axis]
        first = max(0, -(shift // stride))
        count = max(0, min(near, -((shift - far) // stride)) - first)
        start = first * stride + shift
        dense, spread = slice(first, first + count), slice(start, start + count * stride, stride)
        return (dense, spread) if self.transposed else (spread, dense)

    def taps(self, x: np.ndarray, result: np.ndarray) -> Iterator[tuple[int, int, np.ndarray, np.ndarray]]:
        """Each tap of a 2-D window, with the parts of `x` and `result` that it joins."""
        for i, j in itertools.product(*map(range, self.kernel)):
            (x_rows, rows), (x_columns, columns) = self.joined(0, i, x.shape[1]), self.joined(1, j, x.shape[2])
            yield i, j, x[:, x_rows, x_columns], result[:, rows, columns]


@dataclass(frozen=True)
class Sliding(Primitive):
    window: Window

    def flops(self, node: Node) -> int:
        spread = prod(self.window.strides) if self.window.transposed else 1
        return node.size * prod(self.window.kernel) // spread


@dataclass(frozen=True)
class Convolution(Sliding):
    """[n, h, w, group, channel] with weights [phase, group, tap, channel, filter].

    The weights' channels are padded to a multiple of 4. A single group has no axis in the result.
    """

    def evaluate(self, node: Node, *inputs: np.ndarray) -> np.ndarray:
        x, weights = (x.astype(np.promote_types(x.dtype, np.int16)) for x in inputs)
        by_tap = {
            tap: weights[index, :, slot, : x.shape[-1]]
            for index, (rows, columns) in enumerate(self.window.phases())
            for slot, tap in enumerate(itertools.product(rows.taps, columns.taps))
        }
        result = np.zeros((*node.shape[:3], x.shape[3], weights.shape[-1]), x.dtype)
        for i, j, source, target in self.window.taps(x, result):
            target += np.einsum("nhwgc,gcf->nhwgf", source, by_tap[i, j], optimize=True)
        return result

    def flops(self, node: Node) -> int:
        return 2 * super().flops(node) * node.inputs[0].view.shape[-1]


@dataclass(frozen=True)
class Depthwise(Sliding):
    """[n, h, w, channel] with weights [kh, kw, channel]."""

    def evaluate(self, node: Node, *inputs: np.ndarray) -> np.ndarray:
        x, weights = (x.astype(np.promote_types(x.dtype, np.int16)) for x in inputs)
        result = np.zeros(node.shape, x.dtype)
        for i, j, source, target in self.window.taps(x, result):
            target += source * weights[i, j]
        return result

    def flops(self, node: Node) -> int:
        return 2 * super().flops(node)


@dataclass(frozen=True)
class Pool(Sliding):
    """The "max" or "sum" of each window of [n, h, w, channel]. Padding takes no part."""

    function: str

    def evaluate(self, node: Node, *inputs: np.ndarray) -> np.ndarray:
        result = np.full(node.shape, identity(self.function, node.dtype), np.promote_types(node.dtype, np.int16))
        for _, _, source, target in self.window.taps(inputs[0], result):
            target[...] = np.maximum(target, source) if self.function == "max" else target + source
        return result


def convolve(x: Tensor, weights: Tensor, window: Window, groups: int = 1) -> Tensor:
    """[n, channel, *space] with weights [filter, channel / groups, *kernel].

    For a transposed window, the weights are [channel, filter / groups, *kernel].
    """
    _check_rank(x, window)
    fits = groups > 0 and weights.shape[2:] == window.kernel and weights.shape[0] % groups == 0
    if not fits or x.shape[1] != (weights.shape[0] if window.transposed else weights.shape[1] * groups):
        raise ValueError(f"weights {weights.shape} in {groups} groups do not fit input {x.shape} and {window.kernel}")
    if x.dtype != weights.dtype:
        raise ValueError(f"the input is {x.dtype} but the weights are {weights.dtype}")
    grouped = weights.reshape(groups, weights.shape[0] // groups, *weights.shape[1:])
    grouped = grouped.permute(0, *range(3, grouped.ndim), *((1, 2) if window.transposed else (2, 1)))
    if x.size == 0 or weights.size == 0 or 0 in window.output:
        return full((x.shape[0], groups * grouped.shape[-1], *window.output), 0, x.dtype)
    x, window = _absorb_padding(x, window)
    return _convolve_channels_last(x.moveaxis(1, -1), grouped, window).moveaxis(-1, 1)


def _absorb_padding(x: Tensor, window: Window) -> tuple[Tensor, Window]:
    """Zeros that were put around the input become the window's own padding, which costs nothing."""
    while not window.transposed and (found := unpadded(x)) and found[1] > 1:
        x, axis, before = found
        window = replace(window, pads=tuple(size + before * (at == axis) for at, size in enumerate(window.pads, 2)))
    return x, window


def _check_rank(x: Tensor, window: Window) -> None:
    if x.ndim != len(window.kernel) + 2:
        raise ValueError(f"a window of {window.kernel} does not fit an input of shape {x.shape}")


def _convolve_channels_last(x: Tensor, weights: Tensor, window: Window) -> Tensor:
    if x.ndim == 3:
        return _convolve_channels_last(x[:, None], weights[:, None], window.after_idle_axis(1))[:, 0]
    if x.ndim > 4 and weights.shape[0] == 1 and not window.transposed:
        return _convolve_stacks(x, weights, window)
    if x.ndim > 4:
        return reduce(add, (_convolve_plane(x, weights, window, tap) for tap in range(window.kernel[0])))
    n, height, width, _ = x.shape
    weights, window = _without_idle_taps(weights, window, (height, width))
    groups, _, _, channels, filters = weights.shape
    shape = (n, *window.output, groups * filters)
    if channels == 1 and groups > 1:
        repeated = x[..., None].expand(*x.shape, filters).reshape(n, height, width, -1)
        by_channel = weights[:, :, :, 0].moveaxis(0, 2).reshape(*window.kernel, -1)
        return apply(Depthwise(window), [with_adjacent_channels(repeated), by_channel], shape, x.dtype)
    if groups == 1 and window == replace(window, kernel=(1, 1), pads=(0, 0), transposed=False):
        picked = x[:, :: window.strides[0], :: window.strides[1]]
        if picked.shape[1:3] == window.output:
            return matmul(picked, weights[0, 0, 0])
    has_weights = weights.is_constant and x.dtype.kind == "f"
    if has_weights and window.transposed and groups == 1 and 2 * filters <= FEW_FILTERS and window.dilations == (1, 1):
        return _all_phases_at_once(x, weights, window)
    if has_weights and not window.transposed:
        weights, window = _with_more_pixels(_with_fewer_groups(weights), window)
        groups, _, _, channels, filters = weights.shape
    x = with_adjacent_channels(x.reshape(n, height, width, groups, channels))
    stored = (n, *window.output, *[groups] * (groups > 1), filters)
    return apply(Convolution(window), [x, _by_phase(weights, window)], stored, x.dtype).reshape(*shape)


def _without_idle_taps(weights: Tensor, window: Window, sizes: Shape) -> tuple[Tensor, Window]:
    """Where the dilation exceeds the picture, as in a pyramid of them, the outer taps meet nothing but padding."""
    pads = list(window.pads)
    for axis, (size, dilation) in enumerate(zip(sizes, window.dilations)):
        if not window.transposed and dilation >= max(hint(size), 2):
            met = [
                tap for tap in range(window.kernel[axis]) if (at := window.joined(axis, tap, size)[1]).stop > at.start
            ]
            if met:
                weights = weights.slice(1 + axis, met[0], met[-1] + 1)
                pads[axis] -= met[0] * dilation
    return weights, replace(window, kernel=weights.shape[1:3], pads=tuple(pads))


def _with_fewer_groups(weights: Tensor) -> Tensor:
    """Narrow groups are joined, with zeros between them. That is more arithmetic, but on whole vectors."""
    groups, *kernel, channels, filters = weights.shape
    joined = max((count for count in range(2, FEW_FILTERS // filters + 1) if groups % count == 0), default=1)
    if joined == 1:
        return weights
    members = weights.reshape(groups // joined, joined, *kernel, channels, filters)
    blocks = [pad(members[:, at], [(0, 0)] * 4 + [(at * filters, (joined - 1 - at) * filters)]) for at in range(joined)]
    return concat(blocks, 3)


def _with_more_pixels(weights: Tensor, window: Window) -> tuple[Tensor, Window]:
    """With few filters, as in a last layer, neighbouring pixels share a wider window and stand in for more filters."""
    groups, _, _, _, filters = weights.shape
    (height, width), (down, across) = window.output, window.strides
    count = next((count for count in (8, 4) if count * filters <= FEW_FILTERS and always_divides(count, width)), 1)
    if count == 1 or groups > 1 or window.dilations[1] > 1 or across >= window.kernel[1]:
        return weights, window
    margins = [(at * across, (count - 1 - at) * across) for at in range(count)]
    wide = concat([pad(weights, [(0, 0), (0, 0), margin, (0, 0), (0, 0)]) for margin in margins], -1)
    return wide, replace(
        window, kernel=wide.shape[1:3], strides=(down, across * count), output=(height, width // count)
    )


def _all_phases_at_once(x: Tensor, weights: Tensor, window: Window) -> Tensor:
    """A deconvolution with few filters, as a convolution that has a set of them for each position within the stride."""
    pads: list[int] = []
    for axis in (1, 0):
        phases, none = [phase for (phase,) in window.axes(axis, axis + 1).phases()], window.kernel[axis]
        reached = [{phase.source - at: tap for at, tap in enumerate(phase.taps)} for phase in phases]
        offsets = range(min(map(min, filter(None, reached))), max(map(max, filter(None, reached))) + 1)
        table = constant([[taps.get(offset, none) for taps in reached] for offset in offsets])
        weights = take(pad(weights, [(0, int(at == 1 + axis)) for at in range(5)]), table, 1 + axis)
        weights = weights.moveaxis(2 + axis, 4).merge([0], [1], [2], [3], [4, 5])
        pads.insert(0, -offsets[0])
    (n, *_), (height, width), grid = x.shape, window.output, tuple(map(ceil_div, window.output, window.strides))
    y = _convolve_channels_last(x, weights, Window(weights.shape[1:3], (1, 1), (1, 1), tuple(pads), grid))
    return y.reshape(n, *grid, *window.strides, -1).merge([0], [1, 3], [2, 4], [5])[:, :height, :width]


def _by_phase(weights: Tensor, window: Window) -> Tensor:
    groups, _, width, channels, filters = weights.shape
    by_tap = pad_to_multiple(weights.reshape(groups, -1, channels, filters), 2, 4)
    taps = [[i * width + j for i in rows.taps for j in columns.taps] for rows, columns in window.phases()]
    table = [row + [0] * (max(map(len, taps)) - len(row)) for row in taps]  # the filler is never read
    return take(by_tap, constant(table), 1).moveaxis(1, 0)


def _convolve_stacks(x: Tensor, weights: Tensor, window: Window) -> Tensor:
    """The planes that the taps along the first spatial axis reach become more channels, and that axis more batch."""
    taps, stride, dilation = window.kernel[0], window.strides[0], window.dilations[0]
    before, size = window.pads[0], window.output[0]
    reach = (size - 1) * stride + (taps - 1) * dilation + 1
    x = pad(x, [(0, 0), (before, reach - before - x.shape[1]), *[(0, 0)] * (x.ndim - 2)])
    n, _, *space, channels = x.shape
    volume, plane, *steps, _ = row_major_strides(x.shape)
    stacks = x.as_strided((n, size, *space, taps, channels), (volume, plane * stride, *steps, plane * dilation, 1))
    stacks = stacks.merge([0, 1], *([axis] for axis in range(2, x.ndim - 1)), [-2, -1])
    deep = weights.moveaxis(1, -3).reshape(1, *window.kernel[1:], taps * channels, -1)
    return _convolve_channels_last(stacks, deep, window.axes(1)).reshape(n, *window.output, -1)


def _convolve_plane(x: Tensor, weights: Tensor, window: Window, tap: int) -> Tensor:
    """What one tap along the first spatial axis adds to the result, with that axis folded into the batch."""
    sources, targets = window.joined(0, tap, x.shape[1])
    planes, size = x[:, sources], window.output[0]
    n, count = planes.shape[:2]
    rest = (*window.output[1:], weights.shape[0] * weights.shape[-1])
    if count == 0:
        return full((n, size, *rest), 0, x.dtype)
    part = _convolve_channels_last(planes.reshape(n * count, *x.shape[2:]), weights[:, tap], window.axes(1))
    step, untouched = targets.step or 1, [(0, 0)] * len(rest)
    spaced = pad(part.reshape(n * count, 1, *rest), [(0, 0), (0, step - 1), *untouched]).reshape(n, -1, *rest)
    return pad(spaced, [(0, 0), (targets.start, size - targets.start - count * step), *untouched])


def pool(function: str, x: Tensor, window: Window) -> Tensor:
    """The "max" or "sum" of each window of [n, channel, *space]."""
    _check_rank(x, window)

    def pool_planes(planes: Tensor, window: Window) -> Tensor:
        shape = (planes.shape[0], *window.output, planes.shape[-1])
        return apply(Pool(window, function), [planes], shape, x.dtype)

    if x.size == 0:
        return full((*x.shape[:2], *window.output), identity(function, x.dtype), x.dtype)
    if function == "sum":
        x, window = _absorb_padding(x, window)
    return _separably(pool_planes, x.moveaxis(1, -1), window).moveaxis(-1, 1)


def _separably(pool_planes: Callable[[Tensor, Window], Tensor], x: Tensor, window: Window) -> Tensor:
    if x.ndim == 3:
        return pool_planes(x[:, None], window.after_idle_axis(1))[:, 0]
    if x.ndim == 4:
        return pool_planes(x, window)
    n, depth, *_, channels = x.shape
    planes = _separably(pool_planes, x.reshape(n * depth, *x.shape[2:]), window.axes(1))
    columns = planes.reshape(n, depth, prod(planes.shape[1:]))
    return _separably(pool_planes, columns, window.axes(0, 1)).reshape(n, *window.output, channels)
