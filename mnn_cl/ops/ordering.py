"""Operators that sort, count and select. Where the data decides a size, that one number is read back."""

from math import prod

import numpy as np

from ..geometry import (
    Tensor,
    arg_extreme,
    concat,
    constant,
    full,
    pad,
    reduce,
    stack,
    take,
    take_along_axis,
    where,
)
from ..geometry.gather import arange
from ..geometry.movement import pad_to_multiple
from ..geometry.scan import scan
from ..geometry.scatter import count_nonzero, flatnonzero, scatter
from ..geometry.sort import argsort, suppress
from ..geometry.variable import planned_once
from .registry import operator


def _accumulate(function: str, x: Tensor, axis: int, exclusive: int, reverse: int) -> Tensor:
    step = -1 if reverse else 1
    return scan(function, x.slice(axis, None, None, step), axis, bool(exclusive)).slice(axis, None, None, step)


@operator("CumSum")
def cumsum(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return _accumulate("sum", x, axis.item(), exclusive, reverse)


@operator("CumProd")
def cumprod(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return _accumulate("prod", x, axis.item(), exclusive, reverse)


@operator("TopK")
def top_k(x: Tensor, k: Tensor | int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    order = argsort(x, axis, bool(largest), k.item() if isinstance(k, Tensor) else k)
    return take_along_axis(x, order, axis), order.astype(np.int64)


def _unravel(positions: Tensor, shape: tuple[int, ...]) -> list[Tensor]:
    quotients = [positions / max(prod(shape[axis + 1 :]), 1) for axis in range(len(shape))]
    return [quotients[0], *(q - above * size for above, q, size in zip(quotients, quotients[1:], shape[1:]))]


def _room(count: int, most: int) -> int:
    """Work whose size depends on the data is done for the next power of two, so that few plans serve all counts."""
    return min(1 << (count - 1).bit_length(), most)


@operator("NonZero")
def nonzero(x: Tensor) -> Tensor:
    count = count_nonzero(x)
    if count == 0 or x.ndim == 0:
        return full((x.ndim, count), 0, np.int64)
    padded = planned_once(_coordinates, x, _room(count, x.size))
    rows = [padded[axis : axis + 1, :count] for axis in range(x.ndim)]
    return concat(rows, 0) if x.ndim > 1 else rows[0].copy()


def _coordinates(x: Tensor, room: int) -> Tensor:
    return stack(_unravel(flatnonzero(x, room), x.shape)).astype(np.int64)


@operator("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    x, axis = (x.reshape(x.size), 0) if axis is None else (x, axis)
    return take(x, nonzero(condition[: x.shape[x.axis(axis)]])[0], axis)


def _ranks(rows: Tensor) -> Tensor:
    """For each element, how many distinct smaller values its row has. All NaNs are one value."""
    order = argsort(rows)
    ordered = take_along_axis(rows, order, 1)
    same = ordered[:, 1:].equal(ordered[:, :-1])
    if rows.dtype.kind == "f":
        same |= ordered[:, :-1].map("isnan")
    ranks = scan("sum", pad((~same).astype(np.int32), [(0, 0), (1, 0)]), 1)
    return scatter(full(rows.shape, 0, np.int32), order, ranks, 1, "add")


@operator("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> list[Tensor]:
    x, axis = (x.reshape(x.size), 0) if axis is None else (x, axis)
    length = x.shape[x.axis(axis)]
    if length == 0:
        return [x, *[full((0,), 0, np.int64)] * 3]
    # Slices compare like words: ranking pairs of neighbouring letters as one halves the words, down to one letter.
    ranks = _ranks(x.moveaxis(axis, -1).reshape(-1, length)) if x.size else full((1, length), 0, np.int32)
    while ranks.shape[0] > 1:
        letters = pad_to_multiple(ranks, 0, 2).astype(np.int64)
        ranks = _ranks(letters[::2] * length + letters[1::2])
    groups = ranks[0]
    count = reduce("max", groups).item() + 1
    firsts = scatter(full((count,), length, np.int32), groups, arange(length), 0, "min")
    if not sorted:
        order = argsort(firsts)
        renumbered = scatter(full((count,), 0, np.int32), order, arange(count), 0, "add")
        firsts, groups = take(firsts, order, 0), take(renumbered, groups, 0)
    counts = scatter(full((count,), 0, np.int32), groups, full((length,), 1, np.int32), 0, "add")
    return [take(x, firsts, axis), *(y.astype(np.int64) for y in (firsts, groups, counts))]


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    if scores.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise ValueError("boxes must be [batch, box, 4] and scores [batch, class, box]")
    limit, overlap, least = (
        x.reshape() if x and x.size else None for x in (max_output_boxes_per_class, iou_threshold, score_threshold)
    )
    length, most = scores.shape[2], limit.item() if limit and scores.size else 0
    # A threshold usually leaves few of the boxes, and only those need sorting.
    passing = planned_once(_most_passing, scores, least).item() if least and most > 0 else length
    if most <= 0 or passing == 0:
        return full((0, 3), 0, np.int64)
    candidates = _room(passing, length)
    kept = planned_once(_kept, boxes, scores, overlap, least, candidates, min(most, candidates), center_point_box)
    count = count_nonzero(kept)
    return planned_once(_listed, kept, _room(count, kept.size))[:count].copy()


def _passing(scores: Tensor, least: Tensor) -> tuple[Tensor, Tensor]:
    """The scores that pass, with the lowest for the others, and how many pass in each class."""
    passes = scores > least.astype(scores.dtype)
    return where(passes, scores, -np.inf), reduce("sum", passes.astype(np.int32), [2])


def _most_passing(scores: Tensor, least: Tensor) -> Tensor:
    return reduce("max", _passing(scores, least)[1])


def _kept(
    boxes: Tensor, scores: Tensor, overlap: Tensor | None, least: Tensor | None, room: int, most: int, centred: int
) -> Tensor:
    """[batch, class, most]: the numbers of the boxes that are kept among the `room` best, counted from 1, then 0."""
    batch, classes, length = scores.shape
    scores, counts = _passing(scores, least) if least else (scores, full((batch, classes), length, np.int32))
    order = argsort(scores, descending=True, count=room)
    ordered = take_along_axis(boxes, order.reshape(batch, -1, 1).expand(batch, classes * room, 4), 1)
    a, b = (ordered.reshape(-1, room, 4)[..., at : at + 2] for at in (0, 2))
    corners = concat([a - b / 2, a + b / 2] if centred else [a.minimum(b), a.maximum(b)], 2)
    kept = suppress(corners, counts.reshape(-1), overlap or constant(0, np.float32), most).reshape(batch, classes, most)
    return where(kept < 0, 0, take_along_axis(order, kept, 2) + 1)


def _listed(kept: Tensor, room: int) -> Tensor:
    slots = flatnonzero(kept, room)
    return stack([*_unravel(slots, kept.shape)[:2], take(kept.reshape(-1), slots, 0) - 1], 1).astype(np.int64)


@operator("Det")
def det(x: Tensor) -> Tensor:
    """Gaussian elimination with partial pivoting."""
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError("the last two axes must be square matrices")
    rest = x.astype(np.promote_types(x.dtype, np.float32))
    result = full((*x.shape[:-2], 1, 1), 1, rest.dtype)
    for size in range(x.shape[-1], 0, -1):
        best = arg_extreme("max", rest[..., :1].map("abs"), -2, keepdims=True).astype(np.int32)
        row = take_along_axis(rest, best.expand(*x.shape[:-2], 1, size), -2)
        pivot = row[..., :1]
        result *= where(best.equal(0), pivot, -pivot)
        others = where(arange(size, 1).equal(best), rest[..., :1, :], rest)[..., 1:, :]
        rest = others[..., 1:] - others[..., :1] / where(pivot.equal(0), 1, pivot) * row[..., 1:]
    return result[..., 0, 0].astype(x.dtype)
