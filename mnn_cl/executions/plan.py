"""A plan: units whose arguments are bound, so that running it is only enqueueing."""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass

import pyopencl as cl

from ..errors import DeviceError
from ..geometry.symbolic import hint, resolved
from ..pool import Allocation
from ..runtime import Memory, Runtime
from .chain import chained
from .unit import Unit

log = logging.getLogger(__name__)


class Schedule:
    """Units as the arguments of their enqueue calls."""

    def __init__(self, runtime: Runtime, units: Sequence[Unit]) -> None:
        self.queue, self.units = runtime.queue, units
        self._ports = [
            (u.kernel, at, port) for u in units for at, port in enumerate(u.memories) if isinstance(port, int)
        ]
        self._flush_every = runtime.capabilities.flush_every
        self.measure()

    def measure(self) -> None:
        """Take the work sizes from the units."""
        # A watchdog times all that was flushed together, and mobile drivers start nothing before a flush.
        every = self._flush_every
        self._launches = [
            (unit.kernel, size, unit.local_size, offset, unit.pieces > 1 or (every > 0 and count % every == 0))
            for count, unit in enumerate(self.units, 1)
            for size, offset in unit.parts()
        ]

    def bind(self, ports: Sequence[Memory]) -> None:
        for kernel, position, port in self._ports:
            kernel.set_arg(position, ports[port])

    def enqueue(self) -> None:
        queue, enqueue = self.queue, cl.enqueue_nd_range_kernel
        for kernel, global_size, local_size, offset, flushes in self._launches:
            enqueue(queue, kernel, global_size, local_size, offset)
            if flushes:
                queue.flush()

    def seconds(self) -> float:
        """The best of a few runs, as the host sees them."""
        times = []
        for _ in range(8):
            start = time.perf_counter()
            self.enqueue()
            self.queue.finish()
            times.append(time.perf_counter() - start)
        return min(times)


@dataclass(eq=False)
class Plan:
    runtime: Runtime
    units: list[Unit]
    result_bytes: tuple[int, ...]
    tables: list[Allocation]
    """The arenas that its units report to."""
    kept: list[object]
    """The pooled memory and the constants that it uses."""
    peak_bytes: int
    runs_before_chaining: int = -1
    """Chains take seconds to build, so a plan gets them only when it has shown that it is used again."""

    def __post_init__(self) -> None:
        self.one_by_one = self.schedule = Schedule(self.runtime, self.units)
        self._open_bytes, self.result_bytes = self.result_bytes, tuple(map(hint, self.result_bytes))

    def resize(self, values: Sequence[int]) -> None:
        """Make a plan with open sizes fit other inputs, for which its tape gave these values."""
        for unit in self.units:
            unit.resize(values)
        self.schedule.measure()
        self.result_bytes = resolved(self._open_bytes, values)

    def run(self, inputs: Sequence[Memory]) -> list[Memory]:
        """Enqueue the units for these inputs, and give the new buffers that the results will be in."""
        results = [self.runtime.allocate(nbytes) for nbytes in self.result_bytes]
        ports = [*inputs, *results]
        self.runtime.reports.unread.update(self.tables)
        if self.runs_before_chaining == 0:
            self._try_chains(ports)
        self.runs_before_chaining -= 1
        self.schedule.bind(ports)
        self.schedule.enqueue()
        return results

    def _try_chains(self, ports: Sequence[Memory]) -> None:
        try:
            joined = Schedule(self.runtime, list(chained(self.runtime, self.units, self.tables[0].memory)))
        except DeviceError as error:
            log.info("not chaining: %s", error)
            return
        if len(joined.units) == len(self.units):
            return
        times = {}
        for schedule in (self.one_by_one, joined):
            schedule.bind(ports)
            times[schedule] = schedule.seconds()
        log.info("%s", ", ".join(f"{len(each.units)} launches take {times[each] * 1e6:.0f} us" for each in times))
        self.schedule = min(times, key=times.__getitem__)
