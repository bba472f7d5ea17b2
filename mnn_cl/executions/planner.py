"""Turns traced nodes into a plan: fuse, place, describe launches, plan memory, build and bind."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

import numpy as np
import pyopencl as cl

from ..errors import DeviceError, UnsupportedOperator
from ..geometry.fusion import Group, fuse
from ..geometry.gather import Gather
from ..geometry.node import Node
from ..geometry.sort import Sort
from ..geometry.symbolic import hint, varies
from ..geometry.tensor import whole
from ..runtime import Runtime
from . import chain, memory
from .constants import Uploaded, upload
from .expressions import TYPES
from .launch import Job, Launch, Parameters
from .memory import Home
from .placement import Placement, Storage
from .plan import Plan
from .target import Target
from .unit import Argument, Link, Unit

log = logging.getLogger(__name__)

Built = tuple[Launch, cl.Kernel]


@dataclass(eq=False)
class Planner:
    runtime: Runtime
    target: Target
    tuned: dict[str, Parameters] = field(default_factory=dict)
    tuner: Callable[[Planner, Sequence[Job]], None] | None = None
    """Adds to `tuned` what is best for these jobs."""
    constants: WeakValueDictionary[bytes, Uploaded] = field(default_factory=WeakValueDictionary)
    """On the device, for as long as any plan uses them."""
    runs_before_chaining: int = 1
    """Most sessions have one plan. The later plans of one with changing shapes have to wait longer."""

    def plan(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> Plan:
        jobs, placement = jobs_for(outputs, self.target, self.tuned)
        for job in jobs:
            self._check_types(job.group)
        if self.tuner:
            self.tuner(self, jobs)
        ports = [placement.locate(node, whole(node).view).storage for node in (*inputs, *outputs)]
        return self.bind([built for job in jobs for built in self._build_or_shrink(job)], ports, len(inputs))

    def _check_types(self, group: Group) -> None:
        for node in (group.anchor, *group.fused, *(node for node, _ in group.reads)):
            if node.dtype.name not in TYPES or (node.dtype == np.float64 and not self.target.device.double):
                raise UnsupportedOperator(
                    f"node {group.anchor.origin!r} computes with {node.dtype}, which {self.runtime.device.name} lacks"
                )

    def build(self, job: Job) -> list[Built]:
        return [(launch, self._kernel(launch)) for launch in job.launches()]

    def _kernel(self, launch: Launch) -> cl.Kernel:
        kernel = launch.code.kernel(self.runtime)
        device = self.runtime.device
        if kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device.handle) < launch.group_size:
            raise DeviceError(f"{device.name} cannot run {launch.name} in groups of {launch.group_size}")
        return kernel

    def _build_or_shrink(self, job: Job) -> list[Built]:
        """A kernel that does not build, or needs too many registers for its group, gives way to a smaller one."""
        while True:
            try:
                return self.build(job)
            except DeviceError as error:
                if job.target.group_size == 1:
                    raise
                log.info("trying smaller groups: %s", error)
                job.target = job.target.smaller()

    def bind(self, built: Sequence[Built], ports: Sequence[Storage], input_count: int) -> Plan:
        """Give every storage a home but the ports, which are the inputs and then the results."""
        port_of = {storage: index for index, storage in enumerate(ports)}
        lives = memory.lifetimes(launch.arguments.storages for launch, _ in built)
        pooled = {s: life for s, life in lives.items() if not s.node.is_constant and s not in port_of}
        peak_bytes = memory.peak_bytes(pooled)
        kept_bytes = sum(storage.nbytes for storage in {*lives, *ports} if storage not in pooled)
        self.runtime.check_room(peak_bytes + kept_bytes, max((s.head_bytes + s.nbytes for s in lives), default=0))
        constants = upload(self.runtime, (s.node for s in lives if s.node.is_constant), self.constants)
        homes, images, buffers = memory.allocate(self.runtime, pooled)
        homes |= {storage: constants[storage.node].home for storage in lives if storage.node.is_constant}

        result_bytes = tuple(storage.node.size * storage.dtype.itemsize for storage in ports[input_count:])
        is_open = varies([(launch.groups, launch.arguments.numbers) for launch, _ in built])
        chains = self.target.chains and not is_open and sum(launch.can_chain for launch, _ in built) >= chain.SHORTEST
        tables = buffers if chains or any(launch.arguments.troubles for launch, _ in built) else []
        for arena in tables:
            self.runtime.reports.prepare(arena)
        units = []
        for launch, kernel in built:
            memories = [port_of[s] if s in port_of else homes[s].memory for s in launch.arguments.storages]
            if launch.arguments.table == len(memories):
                memories.append(tables[0].memory)
            link = Link(launch.code, _largest_constant(launch, homes)) if chains and launch.can_chain else None
            units.append(self._unit(launch, kernel, memories, _numbers(launch, homes), link))
        plan = Plan(self.runtime, units, result_bytes, tables, [*images, *buffers, *constants.values()], peak_bytes)
        if chains:
            plan.runs_before_chaining, self.runs_before_chaining = self.runs_before_chaining, 100
        return plan

    def _unit(
        self, launch: Launch, kernel: cl.Kernel, memories: list[Argument], numbers: list[int], link: Link | None
    ) -> Unit:
        group, arguments = launch.job.group, launch.arguments
        nodes = sorted({group.anchor, *group.fused}, key=lambda node: node.serial)
        origins = tuple(dict.fromkeys(node.origin for node in nodes if node.origin))
        row = self.runtime.reports.row(origins, arguments.troubles) if arguments.troubles else 0
        flops = int(launch.share * sum(hint(node.primitive.flops(node)) for node in nodes))
        sizes = launch.groups, launch.group_size
        return Unit(
            kernel,
            *sizes,
            launch.title,
            memories,
            (row, *numbers),
            origins,
            flops,
            arguments.nbytes,
            launch.pieces,
            link,
        )


def jobs_for(outputs: Sequence[Node], target: Target, tuned: Mapping[str, Parameters]) -> tuple[list[Job], Placement]:
    groups = fuse(outputs)
    target.wide.update(group.anchor.origin for group in groups if isinstance(group.anchor.primitive, Sort))
    placement = Placement(groups, outputs, target)
    groups = [each for group in groups for each in _with_blits(group, placement)]
    return [Job(group, placement, target.for_node(group.anchor), tuned) for group in groups], placement


def _with_blits(group: Group, placement: Placement) -> list[Group]:
    copies = [placement.scratch_copies[node] for node in group.outputs if node in placement.scratch_copies]
    return [group, *(Group(copy, outputs=[copy]) for copy in copies)]


def _numbers(launch: Launch, homes: Mapping[Storage, Home]) -> list[int]:
    numbers = list(launch.arguments.numbers)
    for position, storage in launch.arguments.offsets.items():
        numbers[position] += homes[storage].offset if storage in homes else 0
    return numbers


def _largest_constant(launch: Launch, homes: Mapping[Storage, Home]) -> tuple[int, int, int]:
    """What is worth fetching ahead. A gather reads too little of its table for that."""
    constants = [
        (position, homes[storage].offset * storage.dtype.itemsize, storage.nbytes)
        for position, storage in enumerate(launch.arguments.storages)
        if storage.node.is_constant and not isinstance(launch.job.node.primitive, Gather)
    ]
    return max(constants, key=lambda constant: constant[2], default=(0, 0, 0))
