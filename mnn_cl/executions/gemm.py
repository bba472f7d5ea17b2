"""Matrix products, convolutions and deconvolutions: one implicit product, with a loader for each."""

from collections.abc import Sequence
from functools import partial
from math import gcd, prod

import numpy as np

from ..geometry.product import MatMul
from ..geometry.symbolic import always_divides, hint, is_open
from ..geometry.tensor import Tensor, constant
from ..geometry.view import View, ceil_div, contiguous
from ..geometry.window import Convolution, Window
from . import cores, nvidia, packed_rows, weights, winograd
from .expressions import c_type
from .launch import Job, Launch, execution, is_plain
from .placement import Place
from .reduction import column_reduction
from .tiling import Problem, Tiling
from .window import by_axis


@execution(MatMul)
def matmul(job: Job, primitive: MatMul) -> list[Launch]:
    a, b = job.inputs
    last = len(job.node.shape) - 1
    result = contiguous(job.node.shape).merge(range(primitive.batch_axes), range(primitive.batch_axes, last), [last])
    if packed_rows.suits(job):
        return [packed_rows.launch(job, result)]
    problem = _problem(job, a, b, a.shape[1])
    tiling = _choose(job, "matmul", problem.estimated())
    return _stored(_product(job, "matmul", problem, tiling, a, b), tiling, result)


@execution(Convolution)
def convolution(job: Job, primitive: Convolution) -> list[Launch]:
    (x, taps), window = job.inputs, primitive.window
    _, groups, _, channels, _ = taps.shape
    b = taps.merge([0, 1], [2, 3], [4])
    loader = "deconv" if window.transposed else "conv"
    grid = tuple(map(ceil_div, window.output, window.strides)) if window.transposed else window.output
    problem = _problem(job, x, b, x.shape[0] * prod(grid))
    estimate = problem.estimated()
    tiling = _choose(job, f"{loader} {window.strides}", estimate, winograd.tilings(job, window, estimate))
    if tiling.winograd:
        return winograd.launches(job, window, tiling, partial(_product_to_scratch, job))

    launch = _product(job, loader, problem, tiling, x, b)
    launch.sizes(**by_axis(IN=x.shape[1:3], STRIDE=window.strides), REAL_CHANNELS=x.shape[-1])
    launch.divisors(CHANNELS=channels)
    pixels = [[0], [1], [2]] if window.transposed else [[0, 1, 2]]
    if window.transposed:
        _describe_phases(launch, window, channels)
        launch.divisors(**by_axis(PHASE=grid), GROUPS=groups)
    else:
        launch.sizes(**by_axis(DILATION=window.dilations, PAD=window.pads))
        launch.divisors(**by_axis(OUT=window.output), KERNEL_W=window.kernel[1])
    return _stored(launch, tiling, contiguous(job.node.shape).merge([3] * (groups > 1), *pixels, [-1]))


def _stored(launch: Launch, tiling: Tiling, result: View) -> list[Launch]:
    if tiling.splits == 1:
        launch.store(result, tiling.store_width)
        return [launch]
    parts = launch.job.scratch((tiling.splits, *result.shape[1:]), np.promote_types(launch.job.node.dtype, np.float32))
    launch.write("store", parts, tiling.store_width)
    total = column_reduction(launch.job, "sum", parts.permute(1, 0, 2), result.merge([0, 1], [2]))
    total.share = 0
    return [launch, total]


def _describe_phases(launch: Launch, window: Window, channels: int) -> None:
    phases = window.phases()
    table = [
        (y.first, x.first, y.source, x.source, len(x.taps), len(y.taps) * len(x.taps) * channels) for y, x in phases
    ]
    launch.load("load_phase", constant(table, np.int32))
    steps = tuple(dilation // gcd(stride, dilation) for stride, dilation in zip(window.strides, window.dilations))
    launch.sizes(**by_axis(STEP=steps, OUT=window.output))
    launch.divisors(KERNEL_W=max(len(x.taps) for _, x in phases))


def _problem(job: Job, a: Tensor, b: Tensor, rows: int) -> Problem:
    batch, depth, columns = b.shape
    return Problem(batch, rows, columns, depth, a.shape[-1], a.dtype.name, weights.kind(job, b))


def _choose(job: Job, loader: str, problem: Problem, others: Sequence[Tiling] = ()) -> Tiling:
    tilings = [*cores.candidates(job.target, problem), *others]
    if not loader.startswith("deconv"):
        tilings += cores.split_candidates(job.target, problem)
    if job.target.matrix and problem.weights == "float32" and not job.target.magnitude(job.inputs[1].node) < 1e30:
        tilings = [tiling for tiling in tilings if not tiling.instructions]  # these weights cannot be split
    tilings.sort(key=lambda tiling: tiling.cost)
    tilings.insert(0, tilings.pop(_familiar(job, loader, tilings)))
    # Estimates are least sure between families, so a search should meet the best of each early.
    leaders = {tiling.family: index for index, tiling in reversed(list(enumerate(tilings)))}
    early = [index for index in sorted(leaders.values()) if tilings[index].cost < 2 * tilings[0].cost]
    tilings = [tilings[index] for index in dict.fromkeys([*early, *range(len(tilings))])]
    options = [tiling.parameters for tiling in tilings]
    name = " ".join(map(str, (loader, *problem, job.operand_types, *job.target.cores)))
    return tilings[options.index(job.choose(name, options))]


def _familiar(job: Job, loader: str, tilings: Sequence[Tiling]) -> int:
    """The place of the first choice. A build takes as long as many runs, so one that is at hand may be a bit slower.

    That is one that a similar layer has, or above all one that this layer had for another shape of input.
    """
    functions = sorted(repr(node.primitive) for node in job.group.fused if not node.is_constant)
    users = job.target.programs.setdefault((loader.split()[0], job.node.dtype, *functions), {})

    def discounted(index: int) -> float:
        nodes = users.get(tilings[index].program, ())
        return tilings[index].cost / (1.25 if job.node.origin in nodes else 1.07 if nodes else 1)

    best = min(range(len(tilings)), key=discounted)
    users.setdefault(tilings[best].program, set()).add(job.node.origin)
    return best


def _product(job: Job, loader: str, problem: Problem, tiling: Tiling, a: Tensor, b: Tensor) -> Launch:
    """A launch that lacks only its store and its loader's sizes. `b` is [batch, depth, columns]."""
    launch = Launch(job, [f"{loader}.cl", "gemm.cl", f"{tiling.kernel}.cl"], tiling.kernel)
    launch.title = f"{loader} {tiling.family} {tiling.block[0]}x{tiling.block[1]}"
    launch.computes(a.dtype, tiling.width)
    launch.define(AlongDepth=c_type(a.dtype, tiling.depth_width), DEPTH_WIDTH=tiling.depth_width)
    launch.define(
        Stored=c_type(a.dtype, tiling.store_width), WHOLE_STEPS=always_divides(4, problem.depth), **tiling.macros
    )
    block_m, block_n = tiling.block
    blocks_m, blocks_n = ceil_div(problem.rows, block_m), ceil_div(problem.columns, block_n)
    if tiling.blocks_vary and is_open(problem.rows):
        block_m, blocks_m = cores.even_rows(job.target, tiling, problem.rows, hint(problem.batch * blocks_n))
    (launch.sizes if tiling.blocks_vary else launch.define)(BLOCK_M=block_m, BLOCK_N=block_n)
    launch.sizes(ROWS=problem.rows, COLUMNS=problem.columns, DEPTH=problem.depth)
    launch.divisors(BLOCKS_M=blocks_m, BLOCKS_N=blocks_n)
    launch.grid(problem.batch * tiling.splits * blocks_m * blocks_n, tiling.group_size)
    if tiling.splits > 1:
        launch.sizes(SPLIT_DEPTH=cores.split_depth(problem.depth, tiling.splits))
    if tiling.instructions:
        _feed_matrix_core(launch, tiling, a, b.astype(problem.weights), rereads=loader != "matmul")
        return launch

    if problem.weights == "float16" and job.target.half_arithmetic and tiling.macros["TILE_M"] > 2:
        launch.define(HALF_ARITHMETIC=True)
        launch.reports("overflow")
        launch.title += " half"
    place, fetches_ahead = job.in_memory(a), tiling.kernel == "gemm_local"
    plain_types = (a.dtype, np.float16) if fetches_ahead else (a.dtype,)
    launch.define(PLAIN_A=job.target.is_cpu or any(is_plain(place, each, tiling.depth_width) for each in plain_types))
    if fetches_ahead:
        launch.fetch("load_a", a, fill=0)
        launch.define(AlongDepth="load_a_t")  # so that a_or_zero passes raw words on
    else:
        launch.load("load_a", a, tiling.depth_width, fill=0)
    if tiling.kernel == "gemm_cache" and _lies_evenly(place, a.dtype):
        launch.pointer("a_at", a)
    if job.target.is_cpu and not job.target.images:
        launch.overlaps = hint(problem.columns) >= tiling.width and problem.columns >= tiling.width
    unpacked = weights.unpacked_on_load(job, b) if problem.weights == "packed" else None
    if b.is_constant and not unpacked:
        b = b.astype(np.float32 if problem.weights == "packed" else problem.weights)
        panel = tiling.panel or tiling.width * ceil_div(problem.columns, tiling.width)
        b = weights.in_panels(b, panel, tiling.width if launch.overlaps else 1)
    if b.is_constant and not unpacked and tiling.kernel == "gemm_cache" and b.dtype != np.float16:
        launch.define(PACKED=True)
        launch.pointer("b_at", b)
    elif fetches_ahead:
        launch.fetch("load_b", unpacked or b)
    else:
        launch.load("load_b", unpacked or b, tiling.width)
    return launch


def _lies_evenly(place: Place | None, dtype: np.dtype) -> bool:
    """Whether each step of depth is at the same distance from the start of any row. A matrix's are adjacent."""
    if place is None or place.storage.image or place.storage.dtype != dtype or dtype == np.float16:
        return False
    axes = place.view.axes
    return [digit.stride for digit in axes[2]] == [1] if len(axes) == 3 else len(axes[1]) <= 1 and len(axes[2]) <= 1


def _feed_matrix_core(launch: Launch, tiling: Tiling, a: Tensor, b: Tensor, rereads: bool) -> None:
    halves = b.dtype == np.float16
    plain = is_plain(launch.job.in_memory(a), b.dtype, 16 // b.dtype.itemsize)
    launch.define(HALVES=halves, PLANES=1 if halves else 2, PLAIN_A=plain, REREADS_A=rereads)
    launch.define(REREADS_B=b.size // b.shape[0] * (2 if halves else 8) <= 80 << 10)
    launch.define(WARPS_M=tiling.block[0] // tiling.macros["TILE_M"])
    launch.pointer("b_at", weights.in_stages(b))
    if plain:
        launch.pointer("a_at", a)
    else:
        launch.load("load_a", a, 4, fill=0)
    if halves and not plain:
        launch.reports("overflow")
    nvidia.prepare(launch, tiling)


def _product_to_scratch(job: Job, tiling: Tiling, a: Tensor, b: Tensor, scale: Tensor | None, c: Tensor) -> Launch:
    batch, rows, depth = a.shape
    problem = Problem(batch, rows, c.shape[2], depth, depth, "float32", b.dtype.name)
    launch = _product(job, "matmul", problem, tiling, a, b)
    launch.write("store", c, tiling.store_width)
    if scale:
        launch.define(SCALED=True)
        launch.load("load_scale", scale, tiling.store_width)
    return launch
