"""Reductions, softmax and normalisation."""

import numpy as np

from ..geometry.reduction import Moments, Normalize, Reduce, Softmax, identity
from ..geometry.symbolic import hint
from ..geometry.tensor import Tensor
from ..geometry.view import View, ceil_div, contiguous
from .expressions import c_type
from .launch import Job, Launch, execution

COMBINERS = {"sum": "SUM", "prod": "PRODUCT", "max": "MAXIMUM", "min": "MINIMUM"}


def combines(launch: Launch, function: str, dtype: np.dtype) -> None:
    """Defines COMBINE and its IDENTITY."""
    launch.define(COMBINE=COMBINERS[function])
    launch.scalars(dtype, IDENTITY=identity(function, dtype))


@execution(Reduce)
def reduce(job: Job, primitive: Reduce) -> list[Launch]:
    (x,) = job.inputs
    if x.shape[2] > 1:
        return [column_reduction(job, primitive.function, x, contiguous(job.node.shape))]
    rows = x.merge([0], [1, 2])
    launch = Launch(job, ["rows.cl"], "reduce_rows")
    _along_rows(launch, rows, launch.computes_lanes(x.dtype, rows.shape[1]), identity(primitive.function, x.dtype))
    launch.store()
    combines(launch, primitive.function, x.dtype)
    return [launch]


def column_reduction(job: Job, function: str, x: Tensor, result: View) -> Launch:
    """Reduces the middle axis of `x` into this view of the job's node."""
    launch = Launch(job, ["reduce.cl"], "reduce_columns")
    width = launch.computes_lanes(x.dtype, x.shape[2])
    _along_columns(launch, width, *x.shape)
    launch.load("load", x, width)
    launch.store(result, width)
    combines(launch, function, x.dtype)
    return launch


def _along_columns(launch: Launch, width: int, outer: int, length: int, inner: int) -> None:
    results = outer * ceil_div(inner, width)
    size = 1 if launch.job.target.is_cpu else launch.job.target.group_size
    slices = min(_team(launch.job, results, length // 4), max(size // 4, 1))
    launch.define(SLICES=slices)
    launch.sizes(LENGTH=length, RESULTS=results)
    launch.divisors(VECTORS=ceil_div(inner, width))
    launch.grid(ceil_div(results * slices, size), size)


@execution(Moments)
def moments(job: Job, primitive: Moments) -> list[Launch]:
    (x,) = job.inputs
    outer, length, inner, span = x.shape
    width = job.target.vector(inner * span)

    def merging(chunks: int, length: int, inner: int, width: int, resumes: bool) -> Launch:
        launch, chunk = Launch(job, ["moments.cl"], "moments"), ceil_div(length, chunks)
        launch.computes(job.node.dtype, width)
        _along_columns(launch, width, outer * chunks, chunk, inner)
        launch.define(RESUMES=resumes)
        launch.sizes(LENGTH=length, CHUNK=chunk)
        launch.divisors(CHUNKS=chunks)
        return launch

    # A CPU walks down a chunk once for each vector, so a chunk has to stay in its cache.
    chunks = min(ceil_div(hint(length), 128 if job.target.is_cpu else 512), 1024)
    launches = [last := merging(chunks, length, inner * span, width, resumes=False)]
    last.load("load", x.merge([0], [1], [2, 3]), width)
    if chunks * span > 1:
        parts = job.scratch((3, outer, chunks, inner, span), job.node.dtype)
        last.write("store", parts.reshape(3, outer, chunks, inner * span), width)
        width = 1
        launches.append(last := merging(1, chunks * span, inner, width, resumes=True))
        last.load("load", parts.merge([0], [1], [2, 4], [3]))
    last.define(CENTRE=primitive.centre)
    last.sizes(SPAN=span)
    last.scalars(job.node.dtype, EPSILON=primitive.epsilon)
    last.store(contiguous(job.node.shape).merge([0], [1], [2, 3]), width)
    return launches


@execution(Softmax)
def softmax(job: Job, primitive: Softmax) -> list[Launch]:
    launch, x = Launch(job, ["rows.cl"], "softmax_rows"), job.inputs[0]
    width = launch.computes_lanes(x.dtype, x.shape[-1])
    launch.load("load_again", _whole_rows(launch, width, -np.inf), width, None if launch.overlaps else -np.inf)
    launch.define(EXP="exp" if x.dtype == np.float64 else f"quick_exp_{c_type(x.dtype, width)}")
    launch.define(KEPT=4096 if job.target.is_cpu else 0)
    return [launch]


@execution(Normalize)
def normalize(job: Job, primitive: Normalize) -> list[Launch]:
    launch, width = Launch(job, ["rows.cl"], "normalize_rows"), job.target.vector(job.node.shape[-1])
    launch.computes(job.node.dtype, width)
    _whole_rows(launch, width, 0)
    launch.define(CENTRE=primitive.centre)
    launch.scalars(np.promote_types(job.node.dtype, np.float32), EPSILON=primitive.epsilon)
    return [launch]


def _whole_rows(launch: Launch, width: int, fill: float) -> Tensor:
    (x,) = launch.job.inputs
    axes = range(x.ndim - 1), [x.ndim - 1]
    _along_rows(launch, x.merge(*axes), width, fill)
    launch.store(contiguous(x.shape).merge(*axes), width)
    return x.merge(*axes)


def _along_rows(launch: Launch, x: Tensor, width: int, fill: float) -> None:
    (rows, length), job = x.shape, launch.job
    vectors = ceil_div(length, width)
    team = max(_team(job, rows, 2 * vectors), 1 if job.target.is_cpu else _team(job, 1, min(vectors, 32)))
    size = 1 if job.target.is_cpu else min(max(team, 128), job.target.group_size)
    launch.define(TEAM=min(team, size))
    launch.sizes(ROWS=rows, LENGTH=length)
    launch.load("load", x, width, fill)
    launch.grid(ceil_div(rows * min(team, size), size), size)


def _team(job: Job, results: int, most: int) -> int:
    """How many work-items share each result: enough to fill the device, from few choices so as to share programs."""
    if job.target.is_cpu:
        return 1
    allowed = [size for size in (1, 8, 32, 128, 256) if size <= max(most, 1)]
    return next((size for size in allowed if results * size >= job.target.busy_items), allowed[-1])
