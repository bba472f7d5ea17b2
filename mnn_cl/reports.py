"""What kernels tell the host: a table with a row for each group of nodes that can report, and a byte for each trouble.

Every arena starts with such a table. Most kernels write to an arena anyway, so they need no argument for the table,
which would add a twenty-fifth to the cost of a launch.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from .pool import Allocation

TROUBLES = ("bad index", "overflow", "stall", "cut short")
"""In the order of their bytes in a row, as common.cl numbers them."""

_ROWS = 1 << 14
HEAD_BYTES = _ROWS * len(TROUBLES)


class Report(NamedTuple):
    trouble: str
    nodes: tuple[str, ...]


class Reports:
    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue = queue
        self._rows: dict[tuple[tuple[str, ...], frozenset[str]], int] = {((), frozenset(["stall"])): 0}
        """By nodes, and what they can report."""
        self.unread: set[Allocation] = set()
        """The arenas that kernels may have reported to since `take`."""

    def row(self, nodes: tuple[str, ...], troubles: Iterable[str]) -> int:
        """When the rows run out they are shared, and a report stands for all who might have made it."""
        return self._rows.setdefault((nodes, frozenset(troubles)), len(self._rows) % _ROWS)

    def prepare(self, arena: Allocation) -> None:
        """Blank its table for a new plan, unless reports may be waiting there."""
        if arena not in self.unread:
            self._clear(arena.memory)

    def _clear(self, memory: cl.MemoryObject) -> None:
        cl.enqueue_fill_buffer(self._queue, memory, np.int32(0), 0, HEAD_BYTES)

    @property
    def nbytes(self) -> int:
        """How much of a table is in use."""
        return min(len(self._rows), _ROWS) * len(TROUBLES)

    def take(self, tables: Iterable[tuple[cl.MemoryObject, np.ndarray]]) -> list[Report]:
        """What the unread arenas' tables say, given their copies on the host. Those on the device start afresh."""
        found = []
        for memory, table in tables:
            if np.count_nonzero(table):
                self._clear(memory)
                flags = table.reshape(-1, len(TROUBLES))
                found += [
                    Report(trouble, nodes)
                    for (nodes, troubles), row in self._rows.items()
                    for trouble, flag in zip(TROUBLES, flags[row])
                    if flag and trouble in troubles
                ]
        self.unread.clear()
        return found
