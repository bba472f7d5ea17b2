"""Checks every family of kernels on a device against numpy, which evaluates the same primitives on the host."""

from __future__ import annotations

import platform
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
import pyopencl as cl

from .device import Capabilities, Device, DeviceChoice, choose
from .executions.launch import Job, Parameters
from .executions.planner import Planner
from .formats.graph import Graph, Model, Operation, Port
from .geometry import constant
from .ops.tracer import trace
from .session import Session
from .tuning import Tuner
from .verification import relative_error
from .version import __version__

TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}


@dataclass(frozen=True)
class Check:
    name: str
    problem: str | None
    seconds: float


@dataclass(frozen=True)
class Report:
    device: str
    driver: str
    software: str
    capabilities: Capabilities
    checks: list[Check]

    @property
    def ok(self) -> bool:
        return not any(check.problem for check in self.checks)

    def __str__(self) -> str:
        limits = ", ".join(f"{name}={value}" for name, value in vars(self.capabilities).items())
        rows = [f"FAILED  {c.name}: {c.problem}" if c.problem else f"ok      {c.name}" for c in self.checks]
        passed, seconds = sum(not c.problem for c in self.checks), sum(c.seconds for c in self.checks)
        summary = f"{passed} of {len(self.checks)} checks passed in {seconds:.0f} s"
        return "\n".join([self.device, self.driver, self.software, limits, "", *rows, "", summary])


def examine(device: DeviceChoice = None, progress: Callable[[str], None] = lambda name: None) -> Report:
    """`progress` is told the name of each check before it starts."""
    chosen = choose(device)
    checks: list[Check] = []
    for case in cases():
        for storage, precision in case.settings(chosen):
            progress(f"{case.name}, {precision} {storage}")
            checks += case.check(chosen, storage, precision)
    packages = f"mnn-cl {__version__}", f"pyopencl {cl.VERSION_TEXT}", f"numpy {np.__version__}"
    software = ", ".join([*packages, f"Python {platform.python_version()}", platform.platform()])
    return Report(f"{chosen.name} ({chosen.platform})", chosen.driver, software, chosen.capabilities, checks)


@dataclass
class EachCore(Tuner):
    """In place of a search, gives each job its next way of working, until all have had a turn."""

    turn: int = 0
    turns: int = 1
    chosen: dict[str, None] = field(default_factory=dict)

    def __call__(self, planner: Planner, jobs: Sequence[Job]) -> None:
        for job in jobs:
            job.launches()
            cores: dict[str, Parameters] = {}
            for parameters in job.candidates:
                cores.setdefault(parameters.get("core", ""), parameters)
            self.turns = max(self.turns, len(cores))
            if self.turn < len(cores):
                core, planner.tuned[job.problem] = list(cores.items())[self.turn]
                self.chosen[core] = None


class Case:
    """A chain of operators on one input. Each takes the result before it, and then its own constants."""

    def __init__(self, name: str, x: np.ndarray, has_halves: bool = True) -> None:
        self.name, self.x, self.has_halves = name, x, has_halves
        self.graph = Graph([], [Port("0", x.dtype, x.shape)], [])

    def settings(self, device: Device) -> list[tuple[str, str]]:
        """The storages and precisions that give it other kernels."""
        images = self.has_halves and self.x.ndim == 4 and device.capabilities.image_size
        return list(product(["buffer", "image"] if images else ["buffer"], ["fp32", "fp16"][: 1 + self.has_halves]))

    def then(self, op_type: str, *operands: Any, **attributes: Any) -> Case:
        """An operand that is a string names an earlier result: "0" is the input."""
        step, names = len(self.graph.operations), []
        for operand in operands:
            names.append(operand if isinstance(operand, str) else f"constant {len(self.graph.constants)}")
            if not isinstance(operand, str):
                self.graph.constants[names[-1]] = np.asarray(operand)
        domain, _, op_type = op_type.rpartition(".")
        self.graph.operations.append(
            Operation(op_type, [f"{step}", *names], [f"{step + 1}"], attributes, domain=domain)
        )
        self.graph.outputs = [Port(f"{step + 1}")]
        return self

    def check(self, device: Device, storage: Any, precision: Any) -> Iterator[Check]:
        expected, cores = trace(self.graph, {"0": constant(self.x)})[0].numpy(), EachCore()
        while cores.turn < cores.turns:
            start, cores.chosen = time.perf_counter(), {}
            try:
                with Session(Model(self.graph), device, precision, storage, tune=cores) as session:
                    error = relative_error(session(self.x), expected)
                problem = None if error <= TOLERANCES[precision] else f"the result is off by {error:.1e}"
            except Exception as failure:  # whatever it is, it belongs in the report
                problem = f"{type(failure).__name__}: {failure}"
            name = ", ".join(filter(None, [self.name, f"{precision} {storage}", *cores.chosen]))
            yield Check(name, problem, time.perf_counter() - start)
            cores.turn += 1


def cases() -> list[Case]:
    """Sizes are awkward on purpose, so that tiles and vectors have ragged ends."""
    generator = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        return generator.standard_normal(shape, np.float32)

    picture, rows = normal(2, 6, 9, 7), normal(5, 300)
    codes = generator.integers(0, 256, (37, 4, 16), np.uint8)
    boxes = generator.uniform(0, 9, (1, 600, 4)).astype(np.float32)
    scale = np.array([1, 1, 2, 2], np.float32)
    return [
        Case("elementwise work", 4 * rows)
        .then("Erf")
        .then("Tanh")
        .then("Exp")
        .then("Sigmoid")
        .then("Div", normal(300)),
        Case("integers", generator.integers(-(2**40), 2**40, 70), False).then("Div", 7).then("Mod", 1000),
        Case("regions", picture)
        .then("Relu")
        .then("Concat", "0", axis=1)
        .then("Transpose", perm=[0, 3, 1, 2])
        .then("Abs"),
        Case("transposition", normal(3, 37, 41), False).then("Transpose", perm=[0, 2, 1]),
        Case("product", normal(37, 72)).then("Relu").then("MatMul", normal(72, 40)).then("MatMul", normal(40, 24)),
        Case("large product", normal(300, 700), False).then("MatMul", normal(700, 520)),
        Case("product of a row", rows[:1], False).then("MatMul", normal(300, 37)),
        Case("low-bit product", normal(2, 128), False).then(
            "com.microsoft.MatMulNBits", codes, normal(148), K=128, N=37, bits=4, block_size=32
        ),
        Case("convolutions", picture)
        .then("Conv", normal(10, 6, 3, 2), normal(10), pads=[1, 0, 1, 1], strides=[2, 1])
        .then("Relu")
        .then("ConvTranspose", normal(10, 5, 3, 3), strides=[2, 2]),
        Case("wide convolution", normal(1, 32, 13, 14)).then("Conv", normal(32, 32, 3, 3), pads=[1] * 4),
        Case("windows", picture)
        .then("Conv", normal(6, 1, 3, 3), group=6, pads=[1] * 4)
        .then("MaxPool", kernel_shape=[2, 2], dilations=[2, 1])
        .then("Resize", "", scale, mode="linear"),
        Case("reductions", normal(3, 70, 37)).then("ReduceMax", [1]).then("ReduceSum", [2]),
        Case("softmax and norm", rows).then("LayerNormalization", normal(300)).then("Softmax"),
        Case("instance norm", normal(1, 600, 5), False)
        .then("Transpose", perm=[0, 2, 1])
        .then("InstanceNormalization", normal(5), normal(5)),
        Case("attention", normal(2, 37, 16))
        .then("MatMul", normal(16, 16) / 4)
        .then("Attention", "1", "1", q_num_heads=1, kv_num_heads=1),
        Case("gather", rows, False).then("Gather", np.array([[3, -1], [0, 299]], np.int32), axis=1),
        Case("scatter", rows, False).then("ScatterElements", [[7, 7, 9]], rows[:1, :3], axis=1, reduction="add"),
        Case("sampling", picture, False).then("GridSample", normal(2, 5, 3, 2)),
        Case("scan", rows, False).then("CumSum", 1),
        Case("sort", normal(1, 2500), False).then("TopK", [600]),
        Case("suppression", boxes, False).then("NonMaxSuppression", normal(1, 2, 600), [400], np.float32(0.3)),
    ]
