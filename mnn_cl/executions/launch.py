"""What an execution works with: a job to do, and the launches that it describes."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from ..geometry.fusion import Group
from ..geometry.node import Elementwise, Node, Primitive
from ..geometry.patterns import inputs_of
from ..geometry.symbolic import always_divides, hint
from ..geometry.tensor import Tensor, whole
from ..geometry.view import View, ceil_div, compose, contiguous
from ..runtime import kernel_source
from .accessors import Accessor, is_aligned
from .arguments import Arguments, stored_type
from .code import Code, lines
from .expressions import c_type
from .placement import Place, Placement
from .target import Target

Parameters = dict[str, Any]
"""One way to run a job, as plain data."""

_OWN_LOCAL_MEMORY = re.compile(r"^ *local \w+ \w+[\[,;]", re.M)
"""A declaration that does not go through LOCAL."""

_FROM_WORDS = {"float16": "widen_float4(as_ushort4(raw))", "int16": "as_short4(raw)"}

WORK_IN_A_LAUNCH = 10**9
"""Operations for each compute unit. Even at 4 GFLOP/s a unit, that is a quarter of a second."""


@dataclass(frozen=True)
class Scratch(Primitive):
    """Memory that only the launches of one job use."""


@dataclass(eq=False)
class Job:
    """One fused group of nodes, to be turned into launches."""

    group: Group
    placement: Placement
    target: Target
    tuned: Mapping[str, Parameters] = field(default_factory=dict)
    problem: str = ""
    candidates: Sequence[Parameters] = ()

    @property
    def node(self) -> Node:
        return self.group.anchor

    @property
    def inputs(self) -> list[Tensor]:
        return inputs_of(self.node)

    @property
    def operand_types(self) -> str:
        """How its operands are stored, which a tuning result depends on."""
        storages = [place.storage for place in leaves(self, self.inputs[0])]
        storages.append(self.placement.places[self.group.outputs[0]].storage)
        return " ".join(storage.dtype.name + "-image" * bool(storage.image) for storage in storages)

    def launches(self) -> Sequence[Launch]:
        launches = EXECUTIONS[type(self.node.primitive)](self, self.node.primitive)
        total = sum(launch.share for launch in launches)
        for launch in launches:
            launch.share /= total
        return launches

    def choose(self, problem: str, candidates: Sequence[Parameters]) -> Parameters:
        """What tuning found best for this problem, or else the first candidate."""
        self.problem, self.candidates = problem, candidates
        remembered = self.tuned.get(problem)
        return remembered if remembered is not None and remembered in candidates else candidates[0]

    def scratch(self, shape: tuple[int, ...], dtype: DTypeLike) -> Tensor:
        """Pooled memory that lasts from the first launch that uses it to the last."""
        node = Node(Scratch(), self.node.inputs, shape, np.dtype(dtype))
        node.origin = self.node.origin
        return whole(node)

    def in_memory(self, x: Tensor) -> Place | None:
        """Where an operand lies, unless it is computed as it is loaded."""
        return None if x.node in self.group.fused else self.placement.locate(x.node, x.view)


class Launch:
    """One kernel from files of `kernels/`, on a one-dimensional grid. It is declared as `KERNEL name(PARAMETERS)`."""

    def __init__(self, job: Job, files: Sequence[str | Path], name: str) -> None:
        self.job, self.files, self.name = job, files, name
        self.amend: Callable[[bytes], bytes] | None = None
        """A change to the compiled program."""
        self.title = name
        """What a profile calls it."""
        self.share = 1.0
        """How much of its job's arithmetic it does."""
        self.arguments = Arguments()
        self.macros: dict[str, object] = {}
        self.functions: list[str] = []
        self.widths: set[int] = set()
        self.groups = self.group_size = 1
        self.overlaps = False
        """Whether the accessors that are defined next start a ragged axis's last vector early, so that it is whole."""
        self._entry = name
        if job.target.device.cuts_loops:
            self.files, self._entry = [*files, "whole_loops.cl"], "with_whole_loops"
            self.define(INNER_KERNEL=name)
            self.sizes(TWO=2)
            self.reports("cut short")

    def define(self, **macros: object) -> None:
        """Constants of the program. Each new value costs a build, so they must not depend on an input's size."""
        self.macros |= {name: int(value) if isinstance(value, bool) else value for name, value in macros.items()}

    def sizes(self, **sizes: int) -> None:
        """Integers that the kernel reads like constants, but that are arguments."""
        self.macros |= {name: self.arguments.number(value) for name, value in sizes.items()}

    def divisors(self, **sizes: int) -> None:
        """Sizes that also come with a quick division: OVER_NAME(n) is n / NAME for n >= 0."""
        self.sizes(**sizes)
        self.macros |= {f"OVER_{name}(n)": self.arguments.quotient("n", value) for name, value in sizes.items()}

    def scalars(self, dtype: np.dtype, **values: float) -> None:
        self.macros |= {name: self.arguments.scalar(np.array(value, dtype)) for name, value in values.items()}

    def computes(self, dtype: np.dtype, width: int = 1) -> None:
        """Defines the types Value and Vector, and WIDTH."""
        self.widths.add(width)
        self.define(Value=c_type(dtype), Vector=c_type(dtype, width), WIDTH=width)

    def computes_lanes(self, dtype: np.dtype, extent: int) -> int:
        """`computes`, for a kernel that treats each element of a last axis of `extent` on its own. Gives the width.

        A CPU pays for a ragged end lane by lane, so its last vector overlaps the one before instead.
        """
        target = self.job.target
        fitting = [size for size in (16, 8) if size <= min(target.vector(16), hint(extent))]
        self.overlaps = bool(fitting) and extent >= fitting[0]
        width = fitting[0] if self.overlaps else target.vector(extent)
        self.computes(dtype, width)
        return width

    def reports(self, trouble: str) -> None:
        """Lets the kernel call REPORT(BAD_INDEX) for "bad index", or REPORT(OVERFLOW) for "overflow"."""
        self.arguments.troubles.add(trouble)

    def grid(self, groups: int, group_size: int) -> None:
        self.groups, self.group_size = groups, group_size

    def spread(self, items: int, cpu_group_size: int = 64) -> None:
        """A grid of ITEMS independent work-items, rounded up to whole groups."""
        target = self.job.target
        size = min(cpu_group_size if target.is_cpu else 128, target.group_size)
        self.sizes(ITEMS=items)
        self.grid(ceil_div(items, size), size)

    def _accessor(self, view: View, width: int, fused: set[Node]) -> Accessor:
        self.widths.add(width)
        return Accessor(self.arguments, self.job.placement, fused, view.shape, width, self.overlaps)

    def load(self, name: str, x: Tensor, width: int = 1, fill: float | None = None) -> None:
        """Defines `name(coordinates)`. Lanes past the end of the last axis hold `fill`, or else anything."""
        accessor = self._accessor(x.view, width, self.job.group.fused)
        value = accessor.value(x.node, x.view)
        accessor.lines.append(f"return {value if fill is None else accessor.filled(value, x.dtype, fill)};")
        self.functions.append(accessor.function(name, c_type(x.dtype, width)))

    def fetch(self, name: str, x: Tensor, fill: float | None = None) -> None:
        """A `load` of four elements for later use. It gives a `name_t`, of which `name_vector(it)` makes the vector.

        Numbers of 16 bits stay raw words till then. To convert them, or even to part them, would wait for the load.
        """
        place = self.job.in_memory(x)
        vector = next((text for dtype, text in _FROM_WORDS.items() if is_plain(place, dtype, 4)), None)
        self.macros |= {
            f"{name}_t": "uint2" if vector else c_type(x.dtype, 4),
            f"{name}_vector(raw)": vector or "(raw)",
        }
        if not (place and vector):
            return self.load(name, x, 4, fill)
        accessor = self._accessor(x.view, 4, set())
        address = f"{self.arguments.memory(place.storage)} + {accessor.address(place)}"
        accessor.lines.append(f"return *(global const uint2 *)({address});")
        self.functions.append(accessor.function(name, "uint2"))

    def store(self, view: View | None = None, width: int = 1) -> None:
        """Defines `store(coordinates, value)` for this view of the job's node, with the work fused in after it."""
        job = self.job
        view = view or contiguous(job.node.shape)
        accessor = self._accessor(view, width, job.group.fused)
        accessor.values[job.node, view] = "value"
        for node, value in [(node, accessor.value(node, view)) for node in job.group.outputs]:
            accessor.write(node, view, value)
        self.functions.append(accessor.function("store", "void", c_type(job.node.dtype, width)))

    def write(self, name: str, x: Tensor, width: int = 1) -> None:
        """Defines `name(coordinates, value)`, which stores to `x` and does nothing else."""
        accessor = self._accessor(x.view, width, set())
        accessor.write(x.node, x.view, "value")
        self.functions.append(accessor.function(name, "void", c_type(x.dtype, width)))

    def pointer(self, name: str, x: Tensor, writes: bool = False) -> None:
        """Defines `name(coordinates)` as the address of an element of scratch, or of another tensor in a buffer."""
        place = self.job.placement.locate(x.node, x.view)
        accessor = self._accessor(x.view, 1, set())
        accessor.lines.append(f"return {self.arguments.memory(place.storage, writes)} + {accessor.address(place)};")
        self.functions.append(
            accessor.function(name, f"global {'const ' * (not writes)}{stored_type(place.storage)} *")
        )

    @property
    def divides_exactly(self) -> bool:
        """OpenCL's quick division may be two bits off, which only matters where the quotient is rounded next."""
        functions = {
            node.primitive.function for node in self.job.group.fused if isinstance(node.primitive, Elementwise)
        }
        rounded = self.name == "elementwise" or bool(functions & {"floor", "ceil", "rint", "cast", "equal"})
        return "div" in functions and rounded

    @property
    def pieces(self) -> int:
        """In how many parts to enqueue it. Windows resets a GPU that is busy with one launch for two seconds."""
        node, target = self.job.node, self.job.target
        work = max(hint(node.primitive.flops(node)), 8 * self.arguments.nbytes)
        pieces = ceil_div(work, target.device.compute_units * WORK_IN_A_LAUNCH)
        return 1 if target.is_cpu else max(min(pieces, hint(self.groups) // target.device.compute_units), 1)

    @property
    def can_chain(self) -> bool:
        ours = all(isinstance(file, str) for file in self.files) and not _OWN_LOCAL_MEMORY.search(self.code.text)
        return self.job.target.in_chain and ours and self.group_size % 32 == 0 and self.pieces == 1

    @cached_property
    def code(self) -> Code:
        macros = {"GROUP_SIZE": self.group_size, **self.macros}
        if self.pieces > 1:  # a global offset moves the numbers of items, but not those of groups
            macros["get_group_id(axis)"] = "(get_global_id(axis) / GROUP_SIZE)"
        header = lines(f"#define {name} {value}" for name, value in macros.items())
        text = "".join([header, self.arguments.declarations(), *self.functions, *map(kernel_source, self.files)])
        target = self.job.target
        flags = ("ON_CPU",) * target.is_cpu + ("ON_ADRENO",) * target.device.prefers_images
        return Code(self._entry, text, frozenset(self.widths), flags, self.divides_exactly, self.amend)


def is_plain(place: Place | None, dtype: DTypeLike, width: int) -> bool:
    """Whether an operand is aligned vectors of `dtype` in a buffer, which a kernel may copy without an accessor."""
    if place is None or place.storage.image or place.storage.dtype != dtype:
        return False
    return is_aligned(place.view, width) and always_divides(width, place.view.shape[-1])


def leaves(job: Job, x: Tensor) -> list[Place]:
    """What loading `x` reads from memory."""
    found, pending = {}, [(x.node, x.view)]
    while pending:
        node, view = item = pending.pop()
        if item not in found:
            found[item] = node not in job.group.fused and not (node.is_constant and node.size == 1)
            if node in job.group.fused:
                pending += [(y.node, inner) for y in node.inputs if (inner := compose(view, y.view))]
    return [job.placement.locate(*item) for item, is_leaf in found.items() if is_leaf]


Execution = Callable[[Job, Any], Sequence[Launch]]
E = TypeVar("E", bound=Execution)
EXECUTIONS: dict[type[Primitive], Execution] = {}


def execution(*primitives: type[Primitive]) -> Callable[[E], E]:
    """Register a function from a job and its primitive to the launches that do it."""

    def register(function: E) -> E:
        EXECUTIONS.update(dict.fromkeys(primitives, function))
        return function

    return register
