"""One model on one device: from the user's arrays to the user's arrays."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from .device import check_not_forked
from .errors import DeviceError, InputError
from .executions.planner import Planner
from .feeds import Feeds
from .formats.graph import Graph
from .geometry.tensor import Tensor, constant, placeholder, whole
from .geometry.view import strided
from .ops.tracer import Scope
from .profile import KernelTime, Profile, measure
from .program import Program, resident
from .reports import Report
from .transfer import transfer_for

log = logging.getLogger(__name__)

_TOO_LARGE_A_GROUP = (cl.status_code.OUT_OF_RESOURCES, cl.status_code.INVALID_WORK_GROUP_SIZE)

_locks: WeakValueDictionary[cl.CommandQueue | None, threading.RLock] = WeakValueDictionary()


def _lock_of(queue: cl.CommandQueue | None) -> threading.RLock:
    return _locks.setdefault(queue, threading.RLock())


class _Result(Array):
    """NVIDIA's driver can crash when two threads copy through one queue, so reading takes the engine's lock."""

    def get(self, *arguments: Any, **options: Any) -> np.ndarray:
        with _lock_of(self.queue):
            return super().get(*arguments, **options)


class Engine:
    def __init__(self, graph: Graph, planner: Planner) -> None:
        self.graph, self.planner, self.runtime = graph, planner, planner.runtime
        self.program = Program(planner)
        self.transfer = transfer_for(self.runtime)
        self._lock = _lock_of(self.runtime.queue)
        self._host_turn = threading.Lock()
        """Twins take turns to upload and enqueue. Else they fall into step, and the device idles while both copy."""
        self._abandoned = False
        """Whether a run on host arrays ended early. What its kernels reported concerns nobody."""

    def twin(self) -> Engine:
        """An engine with a queue and activations of its own, which shares this one's weights."""
        target = replace(self.planner.target, wide=set(self.planner.target.wide))
        twin = Engine(self.graph, replace(self.planner, runtime=self.runtime.twin(), target=target, tuner=None))
        twin._host_turn = self._host_turn
        return twin

    def release(self) -> None:
        """Give back all device memory but the user's own arrays."""
        with self._lock:
            with suppress(cl.Error):
                self.runtime.queue.finish()
            self.program.forget_plans()
            self.transfer = transfer_for(self.runtime)
            self.runtime.arrays.free_held()

    def close(self) -> None:
        with self._lock:
            self.runtime.reports.unread.clear()  # nobody will ask for them
            self.release()

    @contextmanager
    def using_device(self) -> Iterator[None]:
        check_not_forked()
        with self._lock:
            try:
                if self._abandoned:
                    self._recover()
                yield
            except cl.MemoryError as error:
                self.release()
                raise self.runtime.out_of_memory(f" ({error})") from error
            except cl.Error as error:
                raise DeviceError(f"{self.runtime.device.name}: {error}") from error

    def run(self, feeds: Feeds) -> Sequence[np.ndarray | Array]:
        """Host arrays, unless an input is on the device: then device arrays, and nothing is waited for."""
        with self.using_device():
            on_device = [array for array in feeds.values() if isinstance(array, Array)]
            if not on_device:
                return self._run_to_host(feeds)
            inputs = self._inputs(feeds)
            if len(on_device) < len(feeds):
                self.transfer.settle()
            others = {array.queue for array in on_device if array.queue not in (None, self.runtime.queue)}
            for queue in others:
                _follow(self.runtime.queue, queue)
            outputs = self._enqueue(inputs)
            if self.runtime.capabilities.flush_every:
                self.runtime.queue.flush()
            for queue in others:  # its pool must not hand the input out again while we read it
                _follow(queue, self.runtime.queue)
            return [self._device_array(x) for x in outputs]

    def _enqueue(self, inputs: Scope) -> list[Tensor]:
        """Some drivers build a kernel, and only at its launch find that the group is too large for it."""
        while True:
            try:
                return self.program.run(self.graph, inputs)
            except (cl.LogicError, cl.RuntimeError) as error:
                refused = error.routine == "clEnqueueNDRangeKernel" and error.code in _TOO_LARGE_A_GROUP
                if not refused or self.planner.target.group_size == 1:
                    raise
                self.runtime.queue.finish()  # raises if it is the device that has failed
                log.warning("%s refused a launch, so smaller groups are used: %s", self.runtime.device.name, error)
                self.planner.target = self.planner.target.smaller()
                self.program.forget_plans()

    def _run_to_host(self, feeds: Feeds) -> list[np.ndarray]:
        if self.runtime.reports.unread:
            self.finish()
        try:
            return self._run_until_right(feeds)
        except BaseException:
            self._abandoned = True
            raise

    def _recover(self) -> None:
        self.runtime.queue.finish()
        self.transfer = transfer_for(self.runtime)  # its threads may still be copying
        self.transfer.download([])  # and drop the reports
        self._abandoned = False

    def _run_until_right(self, feeds: Feeds) -> list[np.ndarray]:
        while True:
            with self._host_turn if self.program.ran_without_waiting else nullcontext():
                inputs = self._inputs(feeds)
                outputs = self._enqueue(inputs)
            arrays = [np.array(x.numpy()) if x.is_constant else np.empty(x.shape, x.dtype) for x in outputs]
            pending = [(x.node.array, array) for x, array in zip(outputs, arrays) if not x.is_constant]
            if not self._heed(self.transfer.download(pending)):
                return arrays

    def finish(self) -> None:
        with self.using_device():
            if not self.runtime.reports.unread:
                self.runtime.queue.finish()
            elif cause := self._heed(self.transfer.download([])):
                raise DeviceError(f"the results since the last finish() are wrong, and must be run again: {cause}")

    def profile(self, feeds: Feeds) -> Profile:
        rows: list[KernelTime] = []
        with self.using_device():
            self.run(feeds)  # settles the plans
            self.finish()
            self.program.observer = lambda plan: rows.extend(measure(plan))
            try:
                self.run(feeds)
            finally:
                self.program.observer = None
            weights = sum(allocation.nbytes for allocation in self.planner.constants.values())
            activations = self.runtime.arenas.nbytes + self.runtime.images.nbytes
            return Profile(self.runtime.device.name, self.planner.target.description, rows, weights, activations)

    def _heed(self, reports: Sequence[Report]) -> str:
        """Act on what the kernels reported. If that calls for running again, says why and what has changed."""
        if not reports:
            return ""
        if any(trouble == "stall" for trouble, _ in reports):
            self.planner.target = replace(self.planner.target, chains=False)
            self.program.forget_plans()
            return "a chain of kernels stalled, and they are now launched one by one"
        overflowed = [node for trouble, nodes in reports if trouble == "overflow" for node in nodes]
        if widened := [node for node in overflowed if node not in self.planner.target.wide]:
            log.info("keeping %s in float32 after an overflow", ", ".join(widened))
            self.planner.target.wide.update(widened)
            self.program.forget_plans()
            self.planner.runs_before_chaining = 1
            return f"node {widened[0]!r} overflowed in half precision, and now stays in float32"
        for trouble, nodes in reports:
            if trouble == "bad index":
                raise InputError(f"node {nodes[0]!r} was given an index that is out of range")
            if trouble == "cut short":
                raise DeviceError(f"node {nodes[0]!r} needs longer loops than {self.runtime.device.name} runs")
        return ""

    def _inputs(self, feeds: Feeds) -> Scope:
        hosted = {name: array for name, array in feeds.items() if isinstance(array, np.ndarray) and array.size}
        # As a constant, a switch gives each branch a plan, which need not stop for the condition to be read back.
        flags = [name for name in self.graph.switches if name in hosted and hosted[name].nbytes <= 8]
        inputs = {name: constant(hosted.pop(name).copy()) for name in flags if hosted[name].dtype.kind != "f"}
        memories = dict(zip(hosted, self.transfer.upload(list(hosted.values())))) if hosted else {}
        for name, array in feeds.items():
            if array.size == 0:
                inputs[name] = placeholder(array.shape, array.dtype)
            elif isinstance(array, Array):
                inputs[name] = self._view_of(name, array)
            elif name in memories:
                inputs[name] = whole(resident(array.shape, array.dtype, memories[name]))
        return inputs

    def _view_of(self, name: str, array: Array) -> Tensor:
        if array.context != self.runtime.context:
            raise InputError(f"input {name!r} is in another OpenCL context. Pass its queue as the Session's device")
        if array.offset == 0 and array.flags.c_contiguous:
            return whole(resident(array.shape, array.dtype, array.base_data))
        size = array.dtype.itemsize
        node = resident((array.base_data.size // size,), array.dtype, array.base_data)
        return Tensor(node, strided(array.shape, [stride // size for stride in array.strides], array.offset // size))

    def to_device(self, array: np.ndarray) -> Array:
        with self.using_device():
            memory = self.transfer.upload([array])[0] if array.size else None
            self.transfer.settle()
            return _Result(self.runtime.queue, array.shape, array.dtype, data=memory)

    def _device_array(self, x: Tensor) -> Array:
        if x.is_constant:
            return self.to_device(np.asarray(x.numpy(), order="C"))
        return _Result(self.runtime.queue, x.shape, x.dtype, data=x.node.array)


def _follow(queue: cl.CommandQueue, other: cl.CommandQueue) -> None:
    """What is enqueued on `queue` from now on waits for what is on `other`."""
    marker = cl.enqueue_marker(other)
    other.flush()
    cl.enqueue_barrier(queue, wait_for=[marker])
