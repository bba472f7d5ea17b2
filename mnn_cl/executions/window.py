"""Depthwise convolution and pooling."""

from collections.abc import Sequence

from ..geometry.view import ceil_div
from ..geometry.window import Depthwise, Pool, Window
from .launch import Job, Launch, Parameters, execution
from .reduction import combines

_TILES = ((2, 4), (2, 2), (1, 4), (1, 2), (1, 1), (4, 2), (4, 1))


def by_axis(**pairs: Sequence[int]) -> dict[str, int]:
    """NAME_H and NAME_W for each pair."""
    return {f"{name}_{axis}": value for name, pair in pairs.items() for axis, value in zip("HW", pair, strict=True)}


@execution(Depthwise, Pool)
def slide(job: Job, primitive: Depthwise | Pool) -> list[Launch]:
    x, window = job.inputs[0], primitive.window
    n, out_h, out_w, channels = job.node.shape
    unrolled = not window.transposed and window.dilations == (1, 1) and max(*window.kernel, *window.strides) <= 7
    launch = Launch(job, ["window.cl"], "slide_tile" if unrolled else "slide")
    width = launch.computes_lanes(x.dtype, channels)
    vectors = ceil_div(channels, width)
    shape = by_axis(KERNEL=window.kernel, STRIDE=window.strides)
    if unrolled:
        problem = f"{type(primitive).__name__} {x.shape} {window.kernel} {window.strides} {job.operand_types}"
        tile = job.choose(problem, _tiles(job, window, n * vectors))["tile"]
        before, after = _margins(window, x.shape[1:3])
        launch.define(UNROLLED=True, BEFORE=before, AFTER=after, **shape)
    else:
        tile = [1, 1]
        launch.define(TRANSPOSED=window.transposed)
        launch.sizes(**shape, **by_axis(DILATION=window.dilations))
    launch.define(**by_axis(TILE=tile))
    launch.sizes(**by_axis(IN=x.shape[1:3], OUT=window.output, PAD=window.pads))
    tiles_h, tiles_w = ceil_div(out_h, tile[0]), ceil_div(out_w, tile[1])
    launch.divisors(VECTORS=vectors, TILES_H=tiles_h, TILES_W=tiles_w)
    launch.load("load", x, width)
    if isinstance(primitive, Pool):
        combines(launch, primitive.function, x.dtype)
    else:
        launch.define(WEIGHTED=True)
        launch.load("load_weight", job.inputs[1].copy() if job.inputs[1].is_constant else job.inputs[1], width)
    launch.store(width=width)
    launch.spread(n * tiles_h * tiles_w * vectors, cpu_group_size=16)
    return [launch]


def _margins(window: Window, sizes: Sequence[int]) -> tuple[int, int]:
    """How many of the first, and of the last, rows or columns of a patch can lie in the padding."""
    before = after = max(*window.pads, 0)
    for out, stride, kernel, pad, size in zip(window.output, window.strides, window.kernel, window.pads, sizes):
        while (out - 1) * stride + kernel - pad - after > size and after < 32:  # no patch is wider
            after += 1
    return before, after


def _tiles(job: Job, window: Window, planes: int) -> list[Parameters]:
    """The largest tile that leaves enough work-items comes first."""
    out_h, out_w = window.output
    fitting = [(h, w) for h, w in _TILES if h <= out_h and w <= out_w]
    best = next(
        (h, w) for h, w in fitting if h * w == 1 or planes * out_h * out_w >= job.target.busy_items * h * w // 2
    )
    return [{"tile": list(tile)} for tile in dict.fromkeys([best, *fitting])]
