"""The memory plan: tensors whose lifetimes do not overlap share the same bytes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import pyopencl as cl

from ..pool import Allocation
from ..reports import HEAD_BYTES
from ..runtime import Runtime
from .placement import Storage

ALIGNMENT = 256


class Lifetime(NamedTuple):
    """The first and last unit that use a storage."""

    first: int
    last: int

    def overlaps(self, other: Lifetime) -> bool:
        return self.first <= other.last and other.first <= self.last


class Home(NamedTuple):
    memory: cl.MemoryObject
    offset: int = 0
    """In elements."""


@dataclass
class _Arena:
    offsets: dict[Storage, int] = field(default_factory=dict)
    nbytes: int = 0


def lifetimes(uses: Iterable[Iterable[Storage]]) -> dict[Storage, Lifetime]:
    found: dict[Storage, Lifetime] = {}
    for index, storages in enumerate(uses):
        for storage in storages:
            found[storage] = Lifetime(found[storage].first if storage in found else index, index)
    return found


def peak_bytes(lives: Mapping[Storage, Lifetime]) -> int:
    """The most that is alive at one time, which no plan can go below."""
    starts = {life.first for life in lives.values()}
    return max((sum(s.nbytes for s, life in lives.items() if life.first <= t <= life.last) for t in starts), default=0)


def allocate(
    runtime: Runtime, lives: Mapping[Storage, Lifetime]
) -> tuple[dict[Storage, Home], list[Allocation], list[Allocation]]:
    """A home for each storage, and the images and buffers that must be kept for them. There is at least one buffer.

    These go straight back to the pools. No tensor in them outlives a run, so all plans of a runtime can share them.
    """
    homes, images = _allocate_images(runtime, {storage: life for storage, life in lives.items() if storage.image})
    buffers = []
    limit = min(runtime.capabilities.max_allocation, (1 << 31) - 1) - HEAD_BYTES
    for arena in _pack({storage: life for storage, life in lives.items() if not storage.image}, limit) or [_Arena()]:
        buffers.append(runtime.arenas.allocate(HEAD_BYTES + arena.nbytes))
        homes |= {s: Home(buffers[-1].memory, offset // s.dtype.itemsize) for s, offset in arena.offsets.items()}
    for allocation in buffers:
        runtime.arenas.recycle(allocation)
    return homes, images, buffers


def _pack(lives: Mapping[Storage, Lifetime], limit: int) -> list[_Arena]:
    """The largest first. Which of equal ones comes first decides where gaps are left, so both ways are tried."""
    packings = (_pack_in_order(sorted(way, key=lambda s: -s.nbytes), lives, limit) for way in (lives, [*lives][::-1]))
    return min(packings, key=lambda arenas: sum(arena.nbytes for arena in arenas))


def _pack_in_order(storages: Iterable[Storage], lives: Mapping[Storage, Lifetime], limit: int) -> list[_Arena]:
    """Each into the lowest gap that is free for all of its life."""
    arenas: list[_Arena] = []
    alive: dict[int, list[Storage]] = {}
    for storage in storages:
        times = range(lives[storage].first, lives[storage].last + 1)
        rivals = {other for time in times for other in alive.get(time, ())}
        for arena in [*arenas, _Arena()]:
            offset = 0
            for start, nbytes in sorted((arena.offsets[s], s.nbytes) for s in rivals if s in arena.offsets):
                if start >= offset + storage.nbytes:
                    break
                offset = max(offset, start + nbytes + -nbytes % ALIGNMENT)
            if not arena.offsets:
                arenas.append(arena)
            elif offset + storage.nbytes > limit:
                continue
            arena.offsets[storage] = offset
            arena.nbytes = max(arena.nbytes, offset + storage.nbytes)
            break
        for time in times:
            alive.setdefault(time, []).append(storage)
    return arenas


def _allocate_images(
    runtime: Runtime, lives: Mapping[Storage, Lifetime]
) -> tuple[dict[Storage, Home], list[Allocation]]:
    images: dict[Storage, Allocation] = {}
    held: list[Storage] = []
    for storage, life in lives.items():
        for ended in [other for other in held if not lives[other].overlaps(life)]:
            held.remove(ended)
            runtime.images.recycle(images[ended])
        assert storage.image
        images[storage] = runtime.images.allocate(storage.image.width, storage.image.rows, storage.dtype)
        held.append(storage)
    for storage in held:
        runtime.images.recycle(images[storage])
    return {storage: Home(image.memory) for storage, image in images.items()}, list(set(images.values()))
