"""Moves arrays between the host and one device."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from .reports import HEAD_BYTES, Report
from .runtime import Memory, Runtime

CHUNK = 2 << 20
"""Bytes that a thread copies at a time. The bus is several times faster than one core."""

MAX_PINNED = 1 << 30


class Transfer:
    """Plain copies, for a device that shares the host's memory."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._in_flight: list[cl.Event] = []
        self._tables: list[np.ndarray] = []
        """Where the arenas' reports arrive."""

    def upload(self, arrays: Sequence[np.ndarray]) -> list[Memory]:
        """New buffers with these contiguous arrays. The arrays may change after the next `settle` or `download`."""
        sizes = [array.nbytes for array in arrays]
        if max(sizes) > self.runtime.capabilities.max_allocation:
            self.runtime.check_room(sum(sizes), max(sizes))
        memories = [self.runtime.allocate(size) for size in sizes]
        self._write([(memory, _bytes(array)) for memory, array in zip(memories, arrays)])
        return memories

    def download(self, pairs: Sequence[tuple[Memory, np.ndarray]]) -> list[Report]:
        """Fill the arrays once all work before has ended, and give what its kernels have reported."""
        reports, queue = self.runtime.reports, self.runtime.queue
        while len(self._tables) < len(reports.unread):
            self._tables.append(self._host_bytes(HEAD_BYTES))
        tables = [(arena.memory, table[: reports.nbytes]) for arena, table in zip(reports.unread, self._tables)]
        arrivals = [cl.enqueue_copy(queue, table, memory, is_blocking=False) for memory, table in tables]
        if pairs:
            self._read([(memory, _bytes(array)) for memory, array in pairs])
        _wait(arrivals)
        self.settle()
        return reports.take(tables)

    def settle(self) -> None:
        """Wait for the uploads."""
        _wait(self._in_flight)
        self._in_flight = []

    def _host_bytes(self, size: int) -> np.ndarray:
        """Of the kind that the device copies to soonest."""
        return np.empty(size, np.uint8)

    def _write(self, pairs: list[tuple[Memory, np.ndarray]]) -> None:
        # Waiting for each copy would cost a CPU driver a round trip between threads.
        self._in_flight += [cl.enqueue_copy(self.runtime.queue, *pair, is_blocking=False) for pair in pairs]

    def _read(self, pairs: list[tuple[Memory, np.ndarray]]) -> None:
        _wait([cl.enqueue_copy(self.runtime.queue, data, memory, is_blocking=False) for memory, data in pairs])


class _Chunk(NamedTuple):
    memory: Memory
    start: int
    data: np.ndarray
    pinned: np.ndarray


class StagedTransfer(Transfer):
    """Copies through pinned memory in chunks, so that the bus and the host's cores work at the same time."""

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._pinned = np.empty(0, np.uint8)
        self._threads = ThreadPoolExecutor(4, "mnn_cl-copy")
        self._max_pinned = min(MAX_PINNED, runtime.capabilities.max_allocation)

    def _host_bytes(self, size: int) -> np.ndarray:
        buffer = cl.Buffer(self.runtime.context, cl.mem_flags.ALLOC_HOST_PTR, size)
        access = cl.map_flags.READ | cl.map_flags.WRITE
        return cl.enqueue_map_buffer(self.runtime.queue, buffer, access, 0, (size,), np.uint8)[0]

    def _each(self, pairs: list[tuple[Memory, np.ndarray]]) -> Callable[..., Iterator[Any]]:
        """`map`, on threads where there is more to copy than they cost to wake."""
        return self._threads.map if _size(pairs) > 2 * CHUNK else map

    def _chunks(self, pairs: list[tuple[Memory, np.ndarray]]) -> list[_Chunk]:
        needed = _size(pairs)
        if self._pinned.size < needed:
            self._pinned = self._host_bytes(min(1 << (needed - 1).bit_length(), self._max_pinned))
        chunks, used = [], 0
        for memory, data in pairs:
            for start in range(0, data.size, CHUNK):
                part = data[start : start + CHUNK]
                chunks.append(_Chunk(memory, start, part, self._pinned[used : used + part.size]))
                used += part.size
        return chunks

    def _write(self, pairs: list[tuple[Memory, np.ndarray]]) -> None:
        if _size(pairs) > self._max_pinned:
            return super()._write(pairs)
        self.settle()
        chunks = self._chunks(pairs)
        staged = self._each(pairs)(np.copyto, [chunk.pinned for chunk in chunks], [chunk.data for chunk in chunks])
        self._in_flight = [
            cl.enqueue_copy(self.runtime.queue, memory, pinned, dst_offset=start, is_blocking=False)
            for (memory, start, _, pinned), _ in zip(chunks, staged)
        ]

    def _read(self, pairs: list[tuple[Memory, np.ndarray]]) -> None:
        def unstage(chunk: _Chunk, arrival: cl.Event) -> None:
            arrival.wait()
            np.copyto(chunk.data, chunk.pinned)

        if _size(pairs) > self._max_pinned:
            return super()._read(pairs)
        chunks = self._chunks(pairs)
        arrivals = [
            cl.enqueue_copy(self.runtime.queue, pinned, memory, src_offset=start, is_blocking=False)
            for memory, start, _, pinned in chunks
        ]
        list(self._each(pairs)(unstage, chunks, arrivals))


def transfer_for(runtime: Runtime) -> Transfer:
    return Transfer(runtime) if runtime.capabilities.unified_memory else StagedTransfer(runtime)


def _bytes(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def _size(pairs: list[tuple[Memory, np.ndarray]]) -> int:
    return sum(data.size for _, data in pairs)


def _wait(events: Sequence[cl.Event]) -> None:
    for event in reversed(events):  # the queue is in order, so only the first wait is one
        event.wait()
