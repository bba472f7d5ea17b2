"""Scattering."""

from ..geometry.scatter import Scatter
from ..geometry.symbolic import hint
from ..geometry.view import ceil_div
from .blit import copy
from .launch import Job, Launch, execution
from .reduction import combines


@execution(Scatter)
def scatter(job: Job, primitive: Scatter) -> list[Launch]:
    """It works in scratch, which is always a buffer and never half."""
    data, indices, updates = job.inputs
    scratch = job.scratch(data.shape, data.dtype)
    launch = Launch(job, ["scatter.cl"], "scatter")
    launch.computes(data.dtype)
    combines(launch, {"add": "sum", "mul": "prod"}.get(primitive.function, primitive.function), data.dtype)
    if data.dtype.kind != "f" and primitive.function != "mul":
        launch.define(ATOMIC=f"atomic_{primitive.function}")
    launch.load("load", updates)
    launch.load("load_index", indices)
    launch.pointer("place_of", scratch, writes=True)
    launch.sizes(SIZE=data.shape[1])
    outer, count, inner = updates.shape
    launch.divisors(COUNT=count, INNER=inner)
    launch.reports("bad index")
    if job.target.is_cpu:
        span = 16 * ceil_div(inner, 16 * ceil_div(job.target.device.compute_units, hint(outer)))
        launch.sizes(SPAN=span)
        launch.divisors(SPANS=ceil_div(inner, span))
        launch.spread(outer * ceil_div(inner, span), cpu_group_size=1)
    else:
        launch.spread(updates.size)
    return [copy(job, data, scratch), launch, copy(job, scratch)]
