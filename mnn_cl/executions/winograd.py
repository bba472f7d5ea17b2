"""3x3 convolutions by Winograd's F(4x4, 3x3): the transforms on either side of a batch of matrix products."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

import numpy as np

from ..geometry.product import matmul
from ..geometry.reduction import reduce
from ..geometry.symbolic import hint
from ..geometry.tensor import Tensor, constant
from ..geometry.view import ceil_div
from ..geometry.window import Window
from . import cores
from .launch import Job, Launch
from .tiling import Problem, Tiling
from .weights import kind
from .window import by_axis

Multiply = Callable[[Tiling, Tensor, Tensor, Tensor | None, Tensor], Launch]
"""Gives the launch that writes to c the products of a and b, times the scale of b's columns if there is one."""

_NEAR, _FAR = 0.625, 1.5
"""These points give about a quarter of the rounding error of the usual 1 and 2."""


def _weight_transform() -> np.ndarray:
    points = np.array([0, _NEAR, -_NEAR, _FAR, -_FAR])
    rows = [point ** np.arange(3) / prod(point - points[points != point]) for point in points]
    one_axis = np.array([*rows, [0, 0, 1]])
    return np.kron(one_axis, one_axis).astype(np.float32)


_WEIGHT_TRANSFORM = _weight_transform()


def _pieces(job: Job) -> tuple[int, int]:
    """The number of tiles, and in how many pieces to do them to keep the scratch small or in the cache."""
    (n, out_h, out_w, filters), channels = job.node.shape, job.inputs[0].shape[-1]
    tiles, tile_bytes = n * ceil_div(out_h, 4) * ceil_div(out_w, 4), 36 * (channels + filters) * 4
    limit = 4 << 20 if job.target.is_cpu else min(512 << 20, job.target.device.max_allocation)
    if job.target.storage_type(job.node) == np.float16:
        limit = min(limit // 2, max(job.placement.largest_bytes, 64 << 20))
    return tiles, ceil_div(hint(tiles), max(limit // tile_bytes, 96))


def tilings(job: Job, window: Window, direct: Problem) -> list[Tiling]:
    """The ways to do the products, each with the cost of the whole convolution. None where it cannot win."""
    channels, filters, target = direct.run, direct.columns, job.target
    plain = (window.kernel, window.strides, window.dilations) == ((3, 3), (1, 1), (1, 1)) and not window.transposed
    if not plain or direct.batch > 1 or direct.weights not in ("float16", "float32") or min(channels, filters) < 32:
        return []
    if direct.weights == "float16" and target.matrix:
        return []
    tiles, pieces = map(hint, _pieces(job))
    at_once = ceil_div(tiles, pieces)
    if tiles < 16:  # too little use for weights that are four times as large
        return []
    moved = at_once * (52 + 36) * (channels + filters) * 4 + 36 * channels * filters * 4
    transforms = moved / target.device.compute_units / 22 + (20_000 if target.is_cpu else 11_000)
    products = cores.candidates(target, Problem(36, at_once, filters, channels, channels, "float32", "float32"))
    return [replace(tiling, cost=pieces * (tiling.cost + transforms), winograd=True) for tiling in products]


def launches(job: Job, window: Window, tiling: Tiling, multiply: Multiply) -> list[Launch]:
    x, weights = job.inputs
    channels, filters = x.shape[-1], job.node.shape[-1]
    by_tap, found = weights[0, 0, :, :channels].astype(np.float32), []
    is_narrow = kind(job, weights) == "float16" and not job.target.is_cpu
    spread_weights, by_channel, by_column = _in_fixed_point(by_tap) if is_narrow else (_spread(by_tap), None, None)
    tiles, pieces = _pieces(job)
    at_once = ceil_div(tiles, pieces)
    # Each tile's 36 vectors lie together, which spares the transforms 36 streams that fight over one set of the cache.
    spread, products = (job.scratch((at_once, 36, size), np.float32) for size in (channels, filters))
    for first in (piece * at_once for piece in range(pieces) if piece * at_once < tiles):
        a, c = (scratch[: tiles - first].permute(1, 0, 2) for scratch in (spread, products))
        before, width = _transform(job, "winograd_input", a, first)
        before.sizes(**by_axis(IN=x.shape[1:3], PAD=window.pads))
        before.load("load", x.merge([0], [1], [2], [3, 4]), width)
        before.write("store", a, width)
        if by_channel:
            before.define(SCALED=True)
            before.load("load_scale", by_channel, width)
        after, width = _transform(job, "winograd_output", c, first)
        after.sizes(**by_axis(OUT=window.output))
        after.load("load", c, width)
        after.store(width=width)
        found += [before, multiply(tiling, a, spread_weights, by_column, c), after]
    return found


def _spread(weights: Tensor) -> Tensor:
    """[9, channel, filter] to [36, channel, filter]."""
    return matmul(constant(_WEIGHT_TRANSFORM), weights.reshape(9, -1)).reshape(36, *weights.shape[1:])


def _in_fixed_point(weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The spread weights in 16 bits, with a scale for each channel, and one for each column of each product.

    They are integers, which have five more bits than halves: the transform back magnifies their rounding.
    """

    def largest(x: Tensor, *axes: int) -> Tensor:
        return reduce("max", x.map("abs"), axes, keepdims=True).maximum(1e-30)

    by_channel = largest(weights / largest(weights, 0, 1), 0, 2)
    spread = _spread(weights / by_channel)
    by_column = largest(spread, 1) / 32767
    return (spread / by_column).map("rint").astype(np.int16), by_channel[0, :, 0], by_column[:, 0]


def _transform(job: Job, name: str, scratch: Tensor, first: int) -> tuple[Launch, int]:
    _, tiles, channels = scratch.shape
    # On a GPU, 36 wider vectors would take too many registers.
    width = job.target.vector(channels) if job.target.is_cpu or job.target.images else 2
    launch = Launch(job, ["winograd.cl"], name)
    launch.share = 0
    launch.computes(scratch.dtype, width)
    launch.define(NEAR=f"{_NEAR}f", FAR=f"{_FAR}f")
    launch.sizes(FIRST_TILE=first)
    launch.divisors(
        VECTORS=ceil_div(channels, width), **by_axis(TILES=[ceil_div(size, 4) for size in job.node.shape[1:3]])
    )
    launch.spread(tiles * ceil_div(channels, width), cpu_group_size=16)
    return launch, width
