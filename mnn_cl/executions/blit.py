"""Elementwise work on its own, and the copying of regions between any layouts and storages."""

from math import prod

from ..geometry.node import Elementwise, Raster
from ..geometry.symbolic import hint
from ..geometry.tensor import Tensor, whole
from ..geometry.view import View, ceil_div, contiguous
from .launch import Job, Launch, execution, leaves
from .placement import Place


@execution(Elementwise)
def elementwise(job: Job, primitive: Elementwise) -> list[Launch]:
    job.group.fused.add(job.node)
    return [_blit(job, whole(job.node), whole(job.node))]


@execution(Raster)
def raster(job: Job, primitive: Raster) -> list[Launch]:
    regions = [(source, Tensor(job.node, target)) for source, target in zip(job.inputs, primitive.targets)]
    return [_blit(job, source, target) for source, target in regions if job.in_memory(source) != job.in_memory(target)]


def copy(job: Job, source: Tensor, scratch: Tensor | None = None) -> Launch:
    """Copies to scratch, or else to the job's result."""
    split = max((axis for axis, size in enumerate(source.shape) if size > 1), default=0)
    axes = range(split), range(split, source.ndim)
    rows = contiguous(source.shape).merge(*axes)
    launch = Launch(job, ["blitBuffer.cl"], "blitBufferToBuffer")
    width = launch.computes_lanes(source.dtype, rows.shape[1])
    launch.load("load", source.merge(*axes), width)
    if scratch:
        launch.write("store", Tensor(scratch.node, rows), width)
    else:
        launch.store(rows, width)
    launch.divisors(VECTORS=ceil_div(rows.shape[1], width))
    launch.spread(rows.shape[0] * ceil_div(rows.shape[1], width))
    return launch


def _blit(job: Job, source: Tensor, target: Tensor) -> Launch:
    sources, destination = leaves(job, source), job.placement.locate(target.node, target.view)
    if across := _transposed_axis(sources, destination):
        return _transpose(job, source, target, *across)
    split = _longest_row([destination, *sources])
    source, target = (Tensor(x.node, _as_rows(x.view, split)) for x in (source, target))
    rows, length = target.shape

    from_image, to_image = any(place.storage.image for place in sources), bool(destination.storage.image)
    computes = source.node in job.group.fused
    name = f"blit{'Image' if from_image else 'Buffer'}To{'Image' if to_image else 'Buffer'}"
    launch = Launch(job, ["blitBuffer.cl"], "elementwise" if computes else name)
    launch.define(COMPUTES=computes, FROM_IMAGE=from_image, TO_IMAGE=to_image)
    width = launch.computes_lanes(source.dtype, length)
    launch.load("load", source, width)
    launch.write("store", target, width)
    launch.divisors(VECTORS=ceil_div(length, width))
    launch.spread(rows * ceil_div(length, width))
    return launch


def _transposed_axis(sources: list[Place], destination: Place) -> tuple[int, int] | None:
    """The axes along which the main source and the destination lie, if they differ and are long enough to matter."""
    in_image = any(place.storage.image for place in (*sources, destination))
    if not sources or in_image or hint(prod(destination.view.shape)) < 4096:
        return None
    main = max(sources, key=lambda place: hint(place.storage.node.size))
    theirs, ours = _adjacent_axis(main.view), _adjacent_axis(destination.view)
    return None if theirs is None or ours is None or theirs == ours else (theirs, ours)


def _adjacent_axis(view: View) -> int | None:
    """The axis along which several elements lie side by side."""
    for axis, digits in enumerate(view.axes):
        if digits and digits[-1].stride == 1 and hint(digits[-1].size) >= 4:
            return axis
    return None


def _transpose(job: Job, source: Tensor, target: Tensor, down: int, across: int) -> Launch:
    others = [axis for axis in range(source.ndim) if axis not in (down, across)]
    rows, columns, width = source.shape[down], source.shape[across], min(job.target.vector(16), 8)
    launch = Launch(job, ["transpose.cl"], "transpose")
    launch.computes(source.dtype, width)
    launch.load("load", source.merge(others, [across], [down]), width)
    launch.write("store", target.merge(others, [down], [across]), width)
    bands, squares = ceil_div(rows, 4 * width), ceil_div(columns, width)
    launch.sizes(ROWS=rows, COLUMNS=columns)
    launch.divisors(BANDS=bands, SQUARES_ACROSS=squares)
    launch.spread(source.size // (rows * columns) * bands * squares * 4)
    return launch


def _as_rows(view: View, split: int) -> View:
    return view.merge(range(split), range(split, len(view.shape)))


def _longest_row(places: list[Place]) -> int:
    """The first of the trailing axes that every operand walks in even steps, so that they can be one row."""
    shape = places[0].view.shape
    if places[0].storage.image:
        return len(shape) - 1
    last = max((axis for axis, size in enumerate(shape) if size > 1), default=0)
    even = (split for split in range(last) if all(len(_as_rows(p.view, split).axes[1]) <= 1 for p in places))
    return next(even, last)
