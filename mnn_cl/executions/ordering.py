"""Scanning, sorting and non-maximum suppression: work in which the order of the elements matters."""

from itertools import pairwise

import numpy as np

from ..geometry.scan import Scan
from ..geometry.sort import Sort, Suppress
from ..geometry.tensor import Tensor
from ..geometry.view import ceil_div
from .blit import copy
from .launch import Job, Launch, execution
from .reduction import combines

SHORTEST_TILE = 8

FIRST_ROUND = 512
"""Boxes in the first round of a suppression on a GPU. Each later one has as many as all before it."""


@execution(Scan)
def scan(job: Job, primitive: Scan) -> list[Launch]:
    x, start = job.inputs
    outer, length, inner = x.shape
    width = job.target.vector(inner)
    lines = outer * ceil_div(inner, width)
    size = 1 if job.target.is_cpu else job.target.group_size
    # Neighbouring work-items should read neighbouring elements: along the line, unless lines lie side by side.
    teams = [team for team in (1, 8, 32, 256) if team <= min(size, max(length // 4, 1))]
    team = next((team for team in teams if inner > 1 and lines * team >= job.target.busy_items), teams[-1])
    launch = Launch(job, ["scan.cl"], "scan")
    launch.computes(x.dtype, width)
    combines(launch, primitive.function, x.dtype)
    launch.define(TEAM=team)
    launch.load("load", x, width)
    launch.load("load_start", start, width)
    launch.store(width=width)
    launch.sizes(LINES=lines, LENGTH=length)
    launch.divisors(VECTORS=ceil_div(inner, width))
    launch.grid(ceil_div(lines * team, size), size)
    return [launch]


@execution(Sort)
def sort(job: Job, primitive: Sort) -> list[Launch]:
    (x,) = job.inputs
    (rows, length), keep = x.shape, job.node.shape[1]
    bits = 64 if x.dtype.itemsize == 8 else 32
    words = bits // 16  # in an entry, whose first is the position

    # Heaps suit a tile that is much longer than what is kept of it, if there are enough such tiles to fill the device.
    share = max(ceil_div(length, ceil_div(job.target.busy_items, rows)), 4096 if job.target.is_cpu else SHORTEST_TILE)
    selects = share >= 16 * keep
    by_heaps = selects or job.target.is_cpu or length <= SHORTEST_TILE
    longest = 1 << (job.target.local_memory // (8 * words)).bit_length() - 1
    tile = share if selects else SHORTEST_TILE if by_heaps else min(1 << (length - 1).bit_length(), longest)
    tiles, slots = ceil_div(length, tile), min(tile, keep)
    runs, spare = (job.scratch((rows, tiles * slots, words), np.int32) for _ in range(2))

    def new_launch(name: str) -> Launch:
        launch = Launch(job, ["sort.cl"], name)
        launch.define(BITS=bits, **{name.upper(): 1})
        launch.sizes(LENGTH=length, KEEP=keep, TILE=tile, SLOTS=slots)
        return launch

    first = new_launch("sort_by_heaps" if by_heaps else "sort_by_network")
    first.computes(x.dtype)
    first.define(DESCENDING=primitive.descending, IS_FLOAT=x.dtype.kind == "f", IS_SIGNED=x.dtype.kind == "i")
    first.load("load", x)
    first.pointer("runs", runs, writes=True)
    first.divisors(TILES=tiles)
    if by_heaps:
        first.spread(rows * tiles, cpu_group_size=1)
    else:
        first.define(LONGEST_TILE=longest)
        first.grid(rows * tiles, job.target.group_size)

    launches, span = [first], 2048 if job.target.is_cpu else 4
    for run_tiles in (2**power for power in range((tiles - 1).bit_length())):
        pairs, spans = ceil_div(tiles, 2 * run_tiles), ceil_div(min(2 * run_tiles * tile, keep), span)
        merge = new_launch("merge_runs")
        merge.pointer("runs", runs)
        merge.pointer("merged", spare, writes=True)
        merge.sizes(RUN_TILES=run_tiles, SPAN=span)
        merge.divisors(PAIRS=pairs, SPANS=spans)
        merge.spread(rows * pairs * spans, cpu_group_size=1)
        launches.append(merge)
        runs, spare = spare, runs
    return [*launches, copy(job, runs[:, :keep, 0])]


@execution(Suppress)
def suppress(job: Job, primitive: Suppress) -> list[Launch]:
    boxes, counts, thresholds = job.inputs
    (rows, limit), length = job.node.shape, int(boxes.shape[1])
    starts = [] if job.target.is_cpu else [FIRST_ROUND << n for n in range(((length - 1) // FIRST_ROUND).bit_length())]
    size = 1 if job.target.is_cpu else job.target.group_size
    kept, progress = job.scratch((rows, limit, 4), np.float32), job.scratch((rows,), np.int32)

    def new_launch(name: str, first: int, end: int, standing: Tensor | None = None) -> Launch:
        launch, walks = Launch(job, ["suppress.cl"], name), name == "suppress"
        launch.define(RESUMES=first > 0, **{name.upper(): 1})
        launch.sizes(LIMIT=limit, FIRST=first, END=end)
        launch.load("load", boxes, 4)
        launch.load("load_count", counts)
        launch.load("load_threshold", thresholds)
        launch.pointer("kept_of", kept, writes=walks)
        launch.pointer("progress_of", progress, writes=walks)
        if standing:
            launch.pointer("standing_of", standing, writes=not walks)
            launch.divisors(BATCHES=standing.shape[1])
        if walks:
            launch.store()
        launch.grid(standing.size if standing and not walks else rows, size)
        return launch

    launches = [new_launch("suppress", 0, min([*starts, length]))]
    for first, end in pairwise([*starts, length]):
        standing = job.scratch((rows, ceil_div(end - first, 16)), np.int32)
        launches += [new_launch(name, first, end, standing) for name in ("strike_out", "suppress")]
        launches[-1].pointer("list_of", job.scratch((rows, end - first), np.int32), writes=True)
    return launches
