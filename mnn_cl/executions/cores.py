"""The ways to tile a matrix product, with an estimate of the time that each takes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from math import gcd

import numpy as np

from ..geometry.symbolic import derived
from ..geometry.view import ceil_div
from . import nvidia
from .target import Target
from .tiling import Cycles, Problem, Tiling, gpu_cycles


@lru_cache(maxsize=4096)
def candidates(target: Target, problem: Problem) -> list[Tiling]:
    """The likely fastest first."""
    if target.is_cpu:
        tilings = [*_cache_tilings(target, problem)] if problem.rows > 3 else [_cpu_rows(target, problem)]
    else:
        tilings = [*_register_tilings(target, problem), *_local_tilings(target, problem)]
        if problem.weights in ("float16", "float32") and problem.rows > 8:
            tilings += nvidia.tilings(target, problem)
    return sorted(tilings, key=lambda tiling: tiling.cost)


@lru_cache(maxsize=4096)
def split_candidates(target: Target, problem: Problem) -> list[Tiling]:
    """With the depth in parts, for a product whose results are too few to fill a GPU."""
    results = problem.rows * problem.columns
    if target.is_cpu or problem.batch > 1 or not problem.dtype.startswith("float") or results > 8 * target.busy_items:
        return []
    counts = {ceil_div(problem.depth, split_depth(problem.depth, splits)) for splits in (2, 3, 4, 6, 9, 16, 64)} - {1}
    launch = 5000 if target.in_chain else 9500
    return [
        replace(tiling, splits=splits, cost=tiling.cost + launch + splits * results / target.device.compute_units / 4)
        for splits in sorted(counts)
        for tiling in candidates(target, problem._replace(batch=splits, depth=split_depth(problem.depth, splits)))[:6]
    ]


def split_depth(depth: int, splits: int) -> int:
    """Whole stages of any core."""
    return ceil_div(depth, splits * 128) * 128


def _item_cycles(
    target: Target, blocks: int, items: int, tile: int, registers: int, steps: int, work: float, latency: float
) -> float:
    """Each item takes `steps` turns of `work` instructions, and then stores `tile` results."""
    resident, share = min(65536 // (items * registers), 2048 // items, 32), max(items, 32) / 128
    return gpu_cycles(
        target, blocks, resident, steps, Cycles(work * share, latency), Cycles(20 * tile * share, 40 * tile)
    )


# block_m, block_n, tile_m, tile_n, slices, slice_k
_LOCAL = (
    (128, 128, 8, 8, 1, 8),
    (128, 64, 8, 8, 1, 16),
    (128, 32, 8, 8, 1, 16),
    (128, 32, 8, 4, 1, 16),
    (128, 16, 4, 4, 1, 16),
    (64, 64, 8, 8, 1, 16),
    (64, 64, 8, 8, 2, 16),
    (64, 64, 8, 8, 2, 8),
    (64, 64, 8, 4, 1, 16),
    (32, 64, 8, 4, 2, 16),
    (32, 64, 8, 4, 4, 8),
    (32, 32, 8, 8, 4, 8),
    (32, 32, 8, 4, 8, 8),
    (32, 32, 4, 4, 4, 16),
    (32, 32, 4, 4, 1, 16),
    (16, 32, 4, 4, 8, 8),
    (16, 16, 4, 4, 16, 8),
)


def _local_tilings(target: Target, problem: Problem) -> Iterator[Tiling]:
    if not target.device.fast_local_memory:
        return
    itemsize = max(np.dtype(problem.dtype).itemsize, 4)
    for block_m, block_n, tile_m, tile_n, slices, slice_k in _LOCAL:
        items, stage_k = block_m // tile_m * (block_n // tile_n) * slices, slices * slice_k
        stage_bytes = stage_k * (block_m + 4 + block_n) * itemsize
        sum_bytes = (slices > 1) * slices * block_m * block_n * itemsize
        if items > target.group_size or max(stage_bytes, sum_bytes) > target.local_memory:
            continue
        fetches = stage_k * (block_m + block_n) / 4 / items
        tile, blocks, steps = tile_m * tile_n, problem.blocks(block_m, block_n), ceil_div(problem.depth, stage_k)
        work = slice_k * (tile + 0.87 * (tile_m + tile_n)) + 41 * fetches
        cost = _item_cycles(target, blocks, items, tile, int(tile + 4 * fetches + 45), steps, work, 213 + 0.62 * work)
        buffers = 2 if 2 * stage_bytes <= target.local_memory else 1
        macros = {"TILE_M": tile_m, "TILE_N": tile_n, "SLICES": slices, "SLICE_K": slice_k, "BUFFERS": buffers}
        yield Tiling("gemm_local", (block_m, block_n), macros, items, cost)


# tile_m, tile_n, items_m, items_n, slices
_REGISTER = (
    (8, 8, 16, 8, 1),
    (8, 4, 16, 8, 1),
    (4, 8, 32, 4, 1),
    (4, 4, 16, 8, 1),
    (4, 4, 32, 4, 1),
    (4, 4, 4, 8, 4),
    (4, 4, 4, 4, 16),
    (2, 4, 8, 4, 8),
    (2, 4, 4, 4, 16),
    (1, 4, 16, 1, 4),
    (1, 4, 1, 16, 4),
    (1, 4, 1, 8, 32),
    (1, 4, 1, 2, 128),
    (1, 4, 1, 1, 1),
)


def _register_tilings(target: Target, problem: Problem) -> Iterator[Tiling]:
    itemsize = max(np.dtype(problem.dtype).itemsize, 4)
    for tile_m, tile_n, items_m, items_n, slices in _REGISTER:
        items, block = items_m * items_n * slices, (tile_m * items_m, tile_n * items_n)
        if items > target.group_size or (slices > 1 and items * tile_m * tile_n * itemsize > target.local_memory):
            continue
        tile, steps = tile_m * tile_n, ceil_div(problem.depth, 4 * slices)
        work = 5 * tile + 18 * (tile_m + tile_n) + 20
        cost = _item_cycles(target, problem.blocks(*block), items, tile, 2 * tile + 32, steps, work, 290 + 1.8 * work)
        macros = {"TILE_M": tile_m, "TILE_N": tile_n, "SLICES": slices}
        yield Tiling("gemm_register", block, macros, items, cost)


def _depth_width(target: Target, problem: Problem) -> int:
    """A convolution's run is padded to a multiple of 4, and a vector must not pass its end."""
    if problem.run == problem.depth:
        return max(target.vector(problem.depth), 4)
    return next(
        width for width in (16, 8, 4) if width <= target.vector(16) and ceil_div(problem.run, 4) * 4 % width == 0
    )


def _cpu_rows(target: Target, problem: Problem) -> Tiling:
    """A few rows are as fast as their weights can be read."""
    width = target.vector(16)
    tile_n = width * (4 if problem.columns >= 4 * width else 1)
    macros = {"TILE_M": problem.rows, "TILE_N": tile_n, "SLICES": 1}
    return Tiling("gemm_register", (problem.rows, tile_n), macros, 1, 0, width, 4, width, panel=tile_n)


_MAX_BLOCK_M, _MAX_BLOCK_N = 112, 256


def _cache_tilings(target: Target, problem: Problem) -> Iterator[Tiling]:
    width, cores = target.vector(16), target.device.compute_units
    depth_width = _depth_width(target, problem)
    store_width = width if problem.columns >= width else target.vector(problem.columns)
    # x86 has 16 vector registers below AVX-512. NEON has 32.
    tiles = ((6, 2), (8, 1)) if width == 8 else ((6, 4), (7, 2), (8, 1))
    for tile_m, vectors in tiles:
        tile_n = vectors * width
        strips, panels = ceil_div(problem.rows, tile_m), ceil_div(problem.columns, tile_n)
        macros = {"TILE_M": tile_m, "TILE_N": tile_n, "STAGE_K": 128}
        macros |= {"MAX_BLOCK_M": _MAX_BLOCK_M, "MAX_BLOCK_N": _MAX_BLOCK_N}
        step = max(tile_m * vectors / 2, (tile_m + vectors) / 1.5) + 0.5
        for block_m in _even_parts(strips, _MAX_BLOCK_M // tile_m):
            for block_n in _even_parts(panels, _MAX_BLOCK_N // tile_n):
                block = (block_m * tile_m, block_n * tile_n)
                sums = block_m * block_n * step + block[0] / 8 + block_n * vectors * 1.5
                cost = ceil_div(problem.blocks(*block), cores) * (sums * (problem.depth + 16) + 300)
                yield Tiling("gemm_cache", block, macros, 1, cost, width, depth_width, store_width, tile_n, True)


def even_rows(target: Target, tiling: Tiling, rows: int, other_blocks: int) -> tuple[int, int]:
    """The height and number of blocks for an open number of rows, such that every core gets the same work."""
    tile_m, cores = tiling.macros["TILE_M"], target.device.compute_units
    at_once = cores // gcd(cores, other_blocks)

    def height(rows: int) -> int:
        strips = ceil_div(rows, tile_m)
        return ceil_div(strips, ceil_div(strips, at_once * (_MAX_BLOCK_M // tile_m)) * at_once) * tile_m

    return derived(height, rows), derived(lambda rows: ceil_div(rows, height(rows)), rows)


def _even_parts(count: int, most: int) -> list[int]:
    """Sizes up to `most` that split `count` about evenly."""
    fewest = ceil_div(count, most)
    return sorted({ceil_div(count, parts) for parts in (fewest, fewest + 1, 2 * fewest, 4 * fewest, 8 * fewest)})
