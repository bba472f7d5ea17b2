"""One device's context and queue, with its compiled programs and its memory."""

from __future__ import annotations

import logging
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache as once
from pathlib import Path
from typing import TypeAlias

import pyopencl as cl
from pyopencl.tools import ImmediateAllocator, MemoryPool

from . import cache
from .device import Device, DeviceChoice, check_not_forked, choose
from .errors import DeviceError, OutOfMemory
from .pool import BufferPool, ImagePool
from .reports import Reports

log = logging.getLogger(__name__)

Memory: TypeAlias = cl.MemoryObjectHolder

KERNELS = Path(__file__).parent / "kernels"

MAX_PROGRAMS = 512
"""How many a process keeps in memory for each device. One takes a few megabytes on a CPU driver."""

_build_locks: dict[cl.Device, threading.Lock] = defaultdict(threading.Lock)
_programs: dict[cl.Device, dict[tuple[cl.Context, str, tuple[str, ...]], cl.Program]] = defaultdict(dict)


@once
def _shared_context(device: cl.Device) -> cl.Context:
    try:
        return cl.Context([device])
    except cl.Error as error:
        raise DeviceError(f"{device.name} cannot be opened: {error}") from error


@once
def kernel_source(file: str | Path) -> str:
    """The text of one of our kernel files, or of any file given by its absolute path."""
    return (KERNELS / file).read_text(encoding="utf-8")


class Runtime:
    """Runtimes on one device share its context and programs. Each has an in-order queue and pools of its own."""

    def __init__(self, device: DeviceChoice | cl.CommandQueue = None) -> None:
        check_not_forked()
        if isinstance(device, cl.CommandQueue):
            if device.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
                raise DeviceError("the queue must run its commands in order")
            self.device, self.queue = Device.of(device.device), device
        else:
            self.device = choose(device)
            with _build_locks[self.device.handle]:
                self.queue = cl.CommandQueue(_shared_context(self.device.handle))
        self.context = self.queue.context
        self.capabilities = self.device.capabilities
        self.buffers = BufferPool(self.context)
        self.arenas = BufferPool(self.context)
        """Where plans keep their tensors. Nobody else may write there, since reports outlast a run."""
        self.images = ImagePool(self.context)
        self.reports = Reports(self.queue)
        # Every size that a growing array passes through leaves a block behind, so there are only four to an octave.
        self.arrays = MemoryPool(ImmediateAllocator(self.queue), leading_bits_in_bin_id=2)
        self.source_builds = self.kernels_made = 0
        self.needed = 0
        """The bytes that the latest plan asked for."""

    def twin(self) -> Runtime:
        """Another queue on the same device and context."""
        twin = Runtime(cl.CommandQueue(self.context, self.device.handle))
        twin.device, twin.capabilities = self.device, self.capabilities
        return twin

    def allocate(self, nbytes: int) -> Memory:
        """Memory that outlives a run, and is taken back when its last reference goes."""
        if 2 * nbytes > self.capabilities.max_allocation:  # the pool might round it up past the limit
            return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes)
        return self.arrays.allocate(nbytes)

    def check_room(self, total: int, largest: int) -> None:
        """Refuse what cannot fit. Drivers allocate lazily, and would fail later without saying how much was needed."""
        self.needed, limits = total, self.capabilities
        if largest > limits.max_allocation or total > limits.memory:
            raise self.out_of_memory(f", with {_megabytes(largest)} in one tensor")
        if self.arrays.managed_bytes - self.arrays.active_bytes > 4 * total:  # left over from other shapes
            self.arrays.free_held()

    def out_of_memory(self, detail: str) -> OutOfMemory:
        limits = self.capabilities
        return OutOfMemory(
            f"{self.device.name} is out of memory: the run needs {_megabytes(self.needed)}{detail}. The device has "
            f"{_megabytes(limits.memory)} for all its users, and allows {_megabytes(limits.max_allocation)} in a tensor"
        )

    def kernel(
        self,
        files: str | Path | Sequence[str | Path],
        name: str,
        options: Mapping[str, object] = {},
        prelude: str = "",
        exact_division: bool = True,
        amend: Callable[[bytes], bytes] | None = None,
    ) -> cl.Kernel:
        """A new kernel object from `prelude` and these files, with `options` as macros.

        `amend` changes the compiled binary, for what the driver cannot be asked for in source.
        """
        self.kernels_made += 1
        paths = [files] if isinstance(files, str | Path) else files
        macros = "".join(f"#define {macro} {value}\n" for macro, value in options.items())
        # Fast-math would take infinities and NaN away. Some drivers print their count of warnings.
        flags: tuple[str, ...] = ("-w", "-cl-mad-enable")
        if exact_division and self.capabilities.exact_division:
            flags += ("-cl-fp32-correctly-rounded-divide-sqrt",)
        return cl.Kernel(self._program("\n".join([macros, prelude, *map(kernel_source, paths)]), flags, amend), name)

    def _program(self, source: str, flags: tuple[str, ...], amend: Callable[[bytes], bytes] | None) -> cl.Program:
        programs, key = _programs[self.device.handle], (self.context, source, flags)
        with _build_locks[self.device.handle]:
            if key not in programs:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", cl.CompilerWarning)
                    programs[key] = self._build(source, flags, amend)
                if len(programs) > MAX_PROGRAMS:
                    del programs[next(iter(programs))]
            return programs[key]

    def _build(self, source: str, flags: tuple[str, ...], amend: Callable[[bytes], bytes] | None) -> cl.Program:
        key = "\n".join([self.device.identity, *flags, source])
        handles = [self.device.handle]
        if binary := cache.load(key):
            with suppress(cl.Error):
                return cl.Program(self.context, handles, [binary]).build(flags, handles)
        log.info("building a program for %s", self.device.name)
        self.source_builds += 1
        try:
            program = cl.Program(self.context, source).build(flags, handles, cache_dir=False)
            binary = bytes(program.binaries[program.devices.index(self.device.handle)])
            if amend:
                binary = amend(binary)
                program = cl.Program(self.context, handles, [binary]).build(flags, handles)
        except cl.Error as error:
            raise DeviceError(f"a kernel does not build on {self.device.name}: {error}") from error
        cache.store(key, binary)
        return program


def _megabytes(nbytes: int) -> str:
    return f"{nbytes / 1e6:,.1f} MB"
