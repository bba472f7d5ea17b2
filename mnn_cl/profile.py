"""Where the time of a run goes."""

from __future__ import annotations

import statistics
import timeit
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl

from .executions.plan import Plan
from .runtime import Runtime

if TYPE_CHECKING:
    from rich.console import RenderableType

_DELAY_STEPS = 15_000
"""About twice as long as the host takes to enqueue a kernel."""


@dataclass(frozen=True)
class KernelTime:
    kernel: str
    nodes: tuple[str, ...]
    seconds: float
    flops: int
    bytes: int


@dataclass(frozen=True)
class Peak:
    """What a device reaches in a second, in plain float32 arithmetic and in reading and writing its memory."""

    flops: float
    bytes: float

    @classmethod
    def measure(cls, runtime: Runtime) -> Peak:
        able, chains, steps = runtime.capabilities, 12, 1024
        width, on_cpu = able.vector_width, able.kind == "cpu"
        nbytes = min(256 << 20, 1 << (able.max_allocation // 2).bit_length() - 1)
        source, target = (cl.Buffer(runtime.context, cl.mem_flags.READ_WRITE, nbytes) for _ in range(2))
        cl.enqueue_fill_buffer(runtime.queue, source, np.float32(1), 0, nbytes)

        def seconds(name: str, items: int, group: int, *arguments: object) -> float:
            kernel = runtime.kernel("peak.cl", name, {"Vector": f"float{width}", "CHAINS": chains})
            kernel.set_args(*arguments)
            grid = (runtime.queue, kernel, (items,), (group,))
            return min(timeit.repeat(lambda: cl.enqueue_nd_range_kernel(*grid).wait(), number=1, repeat=5))

        group = min(64, able.max_group_size)
        items = min(able.compute_units * 2048, nbytes // (8 * width))
        copying = seconds("copy", nbytes // (4 * width), group, source, target)
        computing = seconds("multiply_add", items, 1 if on_cpu else group, source, np.float32(0.5), np.int32(steps))
        return cls(2 * chains * steps * width * items / computing, 2 * nbytes / copying)

    def share(self, row: KernelTime) -> float:
        """The time that the kernel would take at the peak that bounds it, over the time that it took."""
        return max(row.flops / self.flops, row.bytes / self.bytes) / max(row.seconds, 1e-9)


@dataclass(frozen=True)
class Profile:
    """One row for each kernel, in the order of the run. Printing it gives a table."""

    device: str
    precision: str
    kernels: list[KernelTime]
    weight_bytes: int
    activation_bytes: int
    """What is allocated for the tensors between kernels."""
    peak: Peak | None = None
    """If there is one, the table shows each kernel's share of it."""

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self.kernels)

    def trace(self) -> dict[str, Any]:
        """The kernels end to end, in the JSON trace format that Perfetto and Chrome open."""
        starts = accumulate((row.seconds for row in self.kernels), initial=0.0)
        events = [
            {"name": row.kernel, "ph": "X", "pid": 1, "tid": 1, "ts": start * 1e6, "dur": row.seconds * 1e6}
            | {"args": {"nodes": ", ".join(row.nodes), "flops": row.flops, "bytes": row.bytes}}
            for row, start in zip(self.kernels, starts)
        ]
        return {"traceEvents": [{"name": "process_name", "ph": "M", "pid": 1, "args": {"name": self.device}}, *events]}

    def __rich__(self) -> RenderableType:
        from .text import table  # rich is slow to import, and most runs print nothing

        headers = ["kernel", ">us", ">GFLOP/s", ">GB/s", *[">of peak"] * bool(self.peak), "nodes"]
        result = table(headers, map(self._cells, self.kernels))
        result.title = f"{self.device}, {self.precision}"
        if self.peak:
            result.title += f". Peak: {self.peak.flops / 1e9:.0f} GFLOP/s, {self.peak.bytes / 1e9:.0f} GB/s"
        result.caption = (
            f"{len(self.kernels)} kernels in {self.seconds * 1e3:.3f} ms; {self.weight_bytes / 1e6:.1f} MB of weights, "
            f"{self.activation_bytes / 1e6:.1f} MB of activations"
        )
        return result

    def _cells(self, row: KernelTime) -> list[str]:
        rates = [f"{amount / max(row.seconds, 1e-9) / 1e9:.1f}" for amount in (row.flops, row.bytes)]
        share = [f"{self.peak.share(row):.0%}"] if self.peak else []
        nodes = ", ".join(row.nodes[:2]) + (f" and {len(row.nodes) - 2} more" if len(row.nodes) > 2 else "")
        return [row.kernel, f"{row.seconds * 1e6:.1f}", *rates, *share, nodes]

    def __str__(self) -> str:
        from .text import rendered

        return rendered(self)


def time_units(plan: Plan, repeats: int = 5) -> list[float]:
    """The median seconds of each unit of a plan whose inputs are bound."""
    runtime = plan.runtime
    runtime.queue.finish()
    queue = cl.CommandQueue(runtime.context, runtime.device.handle, cl.command_queue_properties.PROFILING_ENABLE)
    samples: list[Sequence[float]] = []
    delay, result = runtime.kernel("delay.cl", "delay"), runtime.allocate(4)
    delay.set_arg(0, result)
    delay.set_arg(1, np.int32(_DELAY_STEPS * min(len(plan.units) + 1, 500)))
    for _ in range(repeats):
        # A GPU that has to wait for the host counts that wait into a short kernel, so the host gets a head start.
        if runtime.capabilities.kind == "gpu":
            cl.enqueue_nd_range_kernel(queue, delay, (1,), (1,))
        events = [cl.enqueue_nd_range_kernel(queue, u.kernel, u.global_size, u.local_size) for u in plan.units]
        queue.finish()
        samples.append([(event.profile.end - event.profile.start) * 1e-9 for event in events])
    return [statistics.median(times) for times in zip(*samples)]


def measure(plan: Plan) -> list[KernelTime]:
    return [KernelTime(u.name, u.nodes, seconds, u.flops, u.nbytes) for u, seconds in zip(plan.units, time_units(plan))]
