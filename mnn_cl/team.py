"""Shares tasks among the engines of a Session's devices. Whichever engine is free takes the next task.

Results are wanted in order, so a slow device could make the others wait. Two rules prevent that. An engine with nothing
else to do repeats a task that is being waited for, if it would finish first. And a device so slow that all its work
would be repeated rests instead.
"""

from __future__ import annotations

import threading
import time
import warnings
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf

import numpy as np

from .batches import Batches, Outputs, WithinMemory
from .device import check_not_forked
from .engine import Engine
from .errors import DeviceError, InputError, OutOfMemory, UnsupportedOperator
from .feeds import Feeds
from .ops.tracer import constants_of

AHEAD = 4
"""How many tasks a stream keeps open for each engine."""

_REST = 50
"""How many times the length of its last task a very slow device rests, before it is measured again."""

_SHARES = 16
"""A batch is shared out in steps of this fraction, since each size of piece costs a plan."""

_WORTH_SHARING = 2e-3
"""Seconds. A shorter run gains nothing from a second device."""


@dataclass(eq=False)
class Worker:
    """One device. A second engine uploads and downloads while the first computes."""

    engines: list[Engine]
    paces: deque[float] = field(default_factory=lambda: deque(maxlen=4))
    warm: bool = False
    rested_at: float = 0

    @property
    def pace(self) -> float:
        """Seconds for a byte of input."""
        return min(self.paces, default=inf)


@dataclass(eq=False)
class Task:
    feeds: Feeds
    owner: Worker | None = None
    """The device that it was cut to size for."""
    future: Future[Outputs] = field(default_factory=Future)
    awaited: bool = False
    starts: dict[Worker, float] = field(default_factory=dict)
    """Who is running it, and since when."""
    failures: dict[Worker, Exception] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return sum(getattr(array, "nbytes", 0) for array in self.feeds.values()) or 1


class Team:
    def __init__(self, engines: Sequence[Engine], batches: Batches) -> None:
        # A CPU has no bus to keep busy.
        self._workers = [Worker([e] if e.runtime.device.kind == "cpu" else [e, e.twin()]) for e in engines]
        self._runs = {e: WithinMemory(batches, e.run) for worker in self._workers for e in worker.engines}
        self._batches = batches
        constants_of(engines[0].graph)  # now, so that engines do not race to make two sets of weights
        self._tasks: list[Task] = []
        self._busy: set[Engine] = set()
        self._warnings: deque[str] = deque()
        self._lock = threading.Lock()
        # All decisions are made on these threads, where Ctrl-C cannot interrupt them. One is always spare.
        self._threads = ThreadPoolExecutor(len(self._runs) + 1, "mnn_cl")
        self.window = AHEAD * len(self._runs)

    def submit(self, feeds: Feeds, owner: Worker | None = None) -> Task:
        check_not_forked()
        task = Task(feeds, owner)
        with self._lock:
            self._tasks.append(task)
        self._wake()
        return task

    def result(self, task: Task) -> Outputs:
        check_not_forked()
        task.awaited = True
        while not task.future.done():
            self._wake()
            wait([task.future], timeout=0.05)
        while self._warnings:
            warnings.warn(self._warnings.popleft(), RuntimeWarning, stacklevel=3)
        return task.future.result()

    def run(self, feeds: Feeds) -> Outputs:
        """One batch, shared out by speed if its rows are independent."""
        check_not_forked()
        shares = self._shares(self._batches.rows(feeds), Task(feeds).size)
        pieces = self._batches.cut(feeds, list(shares.values())) if len(shares) > 1 else None
        tasks = [*map(self.submit, pieces.feeds, shares)] if pieces else [self.submit(feeds)]
        try:
            results = [self.result(task) for task in tasks]
        finally:
            self.cancel(tasks)
        return pieces.join(results) if pieces else results[0]

    @staticmethod
    def cancel(tasks: Sequence[Task]) -> None:
        for task in tasks:
            task.future.cancel()

    def close(self) -> None:
        self._threads.shutdown()
        for engine in self._runs:
            engine.close()

    def _shares(self, rows: int, size: int) -> dict[Worker, int]:
        with self._lock:  # one that is still building its kernels gets nothing
            paces = {w: w.pace for w in self._workers if w.paces or w.engines[0] not in self._busy}
        if rows < 2 or len(paces) < 2 or min(paces.values()) * size < _WORTH_SHARING:
            return {}
        speeds = np.ones(len(paces)) if inf in paces.values() else 1 / np.array(list(paces.values()))
        steps = min(rows, _SHARES)
        ends = np.rint(np.cumsum(speeds) / speeds.sum() * steps).astype(int) * rows // steps
        return {worker: int(share) for worker, share in zip(paces, np.diff(ends, prepend=0)) if share}

    def _wake(self) -> None:
        if len(self._busy) == len(self._runs):  # each looks for more when it is done
            return
        try:
            self._threads.submit(self._serve)
        except RuntimeError:
            raise InputError("the Session is closed") from None

    def _serve(self) -> None:
        while claim := self._claim():
            worker, engine, task = claim
            kernels = engine.runtime.kernels_made
            try:
                outcome: Outputs | Exception = self._runs[engine](task.feeds)
            except Exception as error:
                outcome = error
            with self._lock:
                self._busy.remove(engine)
                seconds = time.monotonic() - task.starts.pop(worker)
                if isinstance(outcome, Exception):
                    self._failed(worker, task, outcome)
                    continue
                worker.warm = True
                if engine.runtime.kernels_made == kernels:  # planning says nothing about speed
                    worker.paces.append(max(seconds, 1e-6) / task.size)
                    worker.rested_at = time.monotonic() + _REST * seconds
                self._succeeded(task, outcome)

    def _claim(self) -> tuple[Worker, Engine, Task] | None:
        with self._lock:
            self._tasks = [task for task in self._tasks if not task.future.done()]
            for worker in sorted(self._workers, key=lambda worker: worker.pace):
                # The second engine waits for the first, whose weights and programs it shares.
                idle = [engine for engine in worker.engines[: 1 + worker.warm] if engine not in self._busy]
                if idle and (task := self._next_for(worker)):
                    self._busy.add(idle[0])
                    task.starts[worker] = time.monotonic()
                    return worker, idle[0], task
        return None

    def _next_for(self, worker: Worker) -> Task | None:
        possible = [task for task in self._tasks if worker not in task.failures and worker not in task.starts]
        outpaced = inf > worker.pace > min(other.pace for other in self._workers) * self.window / 2
        resting = outpaced and time.monotonic() < worker.rested_at
        for task in possible:
            if not task.starts and (task.failures or task.owner is worker or not (resting or self._owned(task))):
                return task
        return next((task for task in possible if task.awaited and self._would_finish_first(worker, task)), None)

    def _owned(self, task: Task) -> bool:
        return task.owner in self._workers

    def _would_finish_first(self, worker: Worker, task: Task) -> bool:
        now = time.monotonic()
        holders = task.starts or ({task.owner: now} if task.owner and self._owned(task) else {})
        for holder, start in holders.items():
            expected = holder.pace * task.size
            stuck = now - start > 4 * expected + 1
            if expected < inf and not stuck and start + expected <= now + worker.pace * task.size:
                return False
        return worker.warm and bool(holders)

    def _failed(self, worker: Worker, task: Task, error: Exception) -> None:
        task.failures[worker] = error
        others_may_do = isinstance(error, DeviceError | UnsupportedOperator)
        if not others_may_do or all(other in task.failures for other in self._workers):
            _settle(task, error)

    def _succeeded(self, task: Task, outputs: Outputs) -> None:
        # Only now is it clear that the fault lay with the device, and not with the task.
        for worker, error in task.failures.items():
            broken = isinstance(error, DeviceError) and not isinstance(error, OutOfMemory)
            if broken and worker in self._workers and len(self._workers) > 1:
                self._workers.remove(worker)
                self._warnings.append(f"going on without {worker.engines[0].runtime.device.name}: {error}")
        _settle(task, outputs)
        for other in self._tasks:
            if all(worker in other.failures for worker in self._workers):
                _settle(other, other.failures[self._workers[0]])


def _settle(task: Task, outcome: Outputs | Exception) -> None:
    with suppress(InvalidStateError):  # another engine was quicker, or it is no longer wanted
        if isinstance(outcome, Exception):
            task.future.set_exception(outcome)
        else:
            task.future.set_result(outcome)
