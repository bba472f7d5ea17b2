"""Gathering, resampling and blending."""

from math import prod

import numpy as np

from ..geometry.gather import Blend, Gather, Resample
from ..geometry.tensor import Tensor, whole
from ..geometry.view import ceil_div
from . import weights
from .launch import Job, Launch, execution
from .reduction import combines


@execution(Gather)
def gather(job: Job, primitive: Gather) -> list[Launch]:
    data, indices = job.inputs
    if data.is_constant and data.dtype == np.float32 and weights.kind(job, data) == "float16":
        data = Tensor(whole(data.node).astype(np.float16).node, data.view)  # a table of embeddings
    outer, count, inner = job.node.shape
    launch = Launch(job, ["gather.cl"], "gather")
    if any(digit.stride for digit in indices.view.axes[2]):  # each element has an index of its own
        launch.computes(data.dtype, width := 1)
    else:
        width = launch.computes_lanes(data.dtype, inner)
    launch.load("load", data, width)
    launch.load("load_index", indices)
    launch.store(width=width)
    launch.sizes(SIZE=data.shape[1])
    launch.divisors(VECTORS=ceil_div(inner, width), COUNT=count)
    launch.reports("bad index")
    launch.spread(outer * count * ceil_div(inner, width))
    return [launch]


@execution(Resample)
def resample(job: Job, primitive: Resample) -> list[Launch]:
    x, *tables = job.inputs
    *pixels, channels = job.node.shape
    launch = Launch(job, ["resample.cl"], "resample")
    width = launch.computes_lanes(x.dtype, channels)
    launch.load("load", x, width)
    for name, table in zip(("load_row", "load_row_weight", "load_column", "load_column_weight"), tables):
        launch.load(name, table)
    launch.store(width=width)
    taps = {"ROW_TAPS": tables[0].shape[1], "COLUMN_TAPS": tables[2].shape[1]}
    (launch.define if max(taps.values()) <= 4 else launch.sizes)(**taps)  # longer filters vary with the scale
    launch.divisors(VECTORS=ceil_div(channels, width), OUT_H=pixels[1], OUT_W=pixels[2])
    launch.spread(prod(pixels) * ceil_div(channels, width))
    return [launch]


@execution(Blend)
def blend(job: Job, primitive: Blend) -> list[Launch]:
    rows, indices, weights = job.inputs
    points, channels = job.node.shape
    launch = Launch(job, ["blend.cl"], "blend")
    width = launch.computes_lanes(rows.dtype, channels)
    combines(launch, primitive.function, rows.dtype)
    launch.load("load", rows, width)
    launch.load("load_index", indices)
    launch.load("load_weight", weights)
    launch.store(width=width)
    launch.sizes(TAPS=indices.shape[1])
    launch.divisors(VECTORS=ceil_div(channels, width))
    launch.spread(points * ceil_div(channels, width))
    return [launch]
