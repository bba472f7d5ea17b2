"""Runs one job alone on seeded data, to time and check the ways of doing it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pyopencl as cl

from ..executions.launch import Job, Parameters, Scratch
from ..executions.placement import Storage
from ..executions.planner import Planner
from ..geometry.node import Node
from ..geometry.view import ceil_div
from ..profile import time_units

_LAUNCH_SECONDS = 1e-6
"""What a further launch costs beyond the time that its event shows."""

_BLOCK = (1 << 18) + 16
"""Elements of random data, which repeat in larger tensors. Results are compared in up to 8 blocks of this size."""


class Trial:
    def __init__(self, planner: Planner, job: Job) -> None:
        runtime = planner.runtime.twin()  # what made-up data causes must not be reported as the user's
        self.planner, self.job, self.queue = replace(planner, runtime=runtime), job, runtime.queue
        self._memories: dict[Storage, cl.Buffer | cl.Image] = {}

    def run(self, parameters: Parameters) -> tuple[float, np.ndarray]:
        """The seconds that it takes with these parameters, and a sample of what it writes."""
        built = self.planner.build(replace(self.job, tuned={self.job.problem: parameters}))
        uses = [item for launch, _ in built for item in launch.arguments.storages.items()]
        ports = list(dict.fromkeys(storage for storage, _ in uses if not _is_own(storage.node)))
        written = [storage for storage in ports if (storage, True) in uses]
        for storage in ports:
            if storage not in self._memories or storage in written:
                self._fill(storage)
        # Kept until the next one is bound, so that the packed weights stay on the device.
        self._plan = self.planner.bind(built, ports, len(ports))
        self._plan.run([self._memories[storage] for storage in ports])
        sample = np.concatenate([self._sample(storage) for storage in written]).astype(np.float64)
        return sum(time_units(self._plan)) + _LAUNCH_SECONDS * (len(built) - 1), sample

    def _fill(self, storage: Storage) -> None:
        runtime, nbytes = self.planner.runtime, storage.head_bytes + storage.nbytes
        count = min(nbytes // storage.dtype.itemsize, _BLOCK)
        values = np.random.default_rng(0).uniform(0, 2, count).astype(storage.dtype)
        buffer = cl.Buffer(runtime.context, cl.mem_flags.READ_WRITE, nbytes)
        cl.enqueue_copy(self.queue, buffer, values)
        filled = values.nbytes
        while filled < nbytes:
            cl.enqueue_copy(self.queue, buffer, buffer, byte_count=min(filled, nbytes - filled), dst_offset=filled)
            filled *= 2
        self._memories[storage] = buffer
        if storage.image:
            size = (storage.image.width, storage.image.rows)
            image = self._memories[storage] = runtime.images.create(*size, storage.dtype)
            cl.enqueue_copy(self.queue, image, buffer, offset=0, origin=(0, 0), region=size)

    def _sample(self, storage: Storage) -> np.ndarray:
        memory, count = self._memories[storage], storage.nbytes // storage.dtype.itemsize
        if storage.image:
            pixels = np.empty(count, storage.dtype)
            cl.enqueue_copy(self.queue, pixels, memory, origin=(0, 0), region=(storage.image.width, storage.image.rows))
            return pixels[:: max(count // (8 * _BLOCK), 1) | 1]
        blocks = np.empty((min(ceil_div(count, _BLOCK), 8), min(count, _BLOCK)), storage.dtype)
        for block, start in zip(blocks, np.linspace(0, count - blocks.shape[1], len(blocks), dtype=int)):
            cl.enqueue_copy(
                self.queue, block, memory, src_offset=storage.head_bytes + int(start) * storage.dtype.itemsize
            )
        return blocks.reshape(-1)


def _is_own(node: Node) -> bool:
    """Whether the plan itself provides the memory of a node."""
    return node.is_constant or isinstance(node.primitive, Scratch)
