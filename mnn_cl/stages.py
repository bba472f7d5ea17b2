"""Stages: the runs of operations that one plan covers, and how one is found for the shapes at hand.

The first shapes that a place in a model meets get a plan made for just them. When others come, the sizes that have
differed are left open, and one plan serves all the shapes that meet its conditions. Shapes that keep coming back get
a plan of their own after all, since that can be a little faster.
"""

from __future__ import annotations

import logging
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from math import gcd
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .errors import DeviceError, Error
from .executions.plan import Plan
from .executions.planner import Planner
from .formats.graph import Graph
from .geometry.fusion import computed_nodes, is_computed
from .geometry.measured import Measured
from .geometry.node import Input, Node, Raster
from .geometry.rewrite import optimise
from .geometry.symbolic import Tape, resolved
from .geometry.tensor import NeedsValue, Tensor, downloader, placeholder, whole
from .geometry.view import Shape, View, contiguous
from .ops.tracer import Scope, constants_of, lower

log = logging.getLogger(__name__)

MAX_PLANS = 64
"""Kept for each place in a model at which one starts."""

MAX_OPEN_PLANS = 16
RUNS_TO_EARN_A_PLAN = 8

T = TypeVar("T")


class Result(NamedTuple):
    """A view of one of the inputs or results of a stage."""

    port: int
    view: View


@dataclass(frozen=True)
class Stage:
    plan: Plan
    end: int
    supplied: list[tuple[Input, np.dtype]]
    """The inputs that the program makes, after those that it is given."""
    results: tuple[tuple[Shape, np.dtype], ...]
    live: dict[str, Result | Tensor]
    """What later operations need. A tensor is a constant."""

    def resized(self, values: Sequence[int]) -> Stage:
        """For the sizes of a replayed tape. It shares the plan, so it holds until the next call."""
        self.plan.resize(values)
        supplied = [
            (replace(kind, numbers=resolved(kind.numbers, values)) if isinstance(kind, Measured) else kind, dtype)
            for kind, dtype in self.supplied
        ]
        live = {name: resolved(x, values) for name, x in self.live.items()}
        return Stage(self.plan, self.end, supplied, resolved(self.results, values), live)


@dataclass
class _Family:
    """Inputs that differ only in their sizes."""

    first: list[int]
    multiples: dict[int, int] = field(default_factory=dict)
    """For each size that has differed from the first, the power of two that has divided all its values."""
    open_stages: list[tuple[Tape, Stage]] = field(default_factory=list)
    latest: tuple[list[int], Stage] | None = None
    """The sizes that one of them was last made to fit."""
    credit: int = 6
    """Each trace costs one and each reuse earns one, which ends the attempts where plans seldom fit a second shape."""


class Stages:
    """Those that start at one position of a graph."""

    def __init__(self, start: int) -> None:
        self.start = start
        self._exact: OrderedDict[Hashable, Stage] = OrderedDict()
        self._runs: OrderedDict[Hashable, list[int]] = OrderedDict()
        self._families: OrderedDict[Hashable, _Family] = OrderedDict()

    def find(self, planner: Planner, graph: Graph, values: Scope) -> Stage:
        key = tuple((name, x.view, signature(x.node)) for name, x in values.items())
        if key not in self._exact and not planner.tuner and not planner.target.images:
            runs = recall(self._runs, key, lambda: [0], 4 * MAX_PLANS)
            runs[0] += 1
            if runs[0] < RUNS_TO_EARN_A_PLAN and (stage := self._find_open(planner, graph, values)):
                return stage
        return recall(self._exact, key, lambda: _trace(planner, graph, self.start, _with_stand_ins(values)), MAX_PLANS)

    def _find_open(self, planner: Planner, graph: Graph, values: Scope) -> Stage | None:
        data = {name: x for name, x in values.items() if not x.is_constant and x.view == contiguous(x.node.shape)}
        kinds = tuple(
            (name, (x.ndim, x.dtype) if name in data else (x.view, signature(x.node))) for name, x in values.items()
        )
        sizes = [size for x in data.values() for size in x.shape]
        family = recall(self._families, kinds, lambda: _Family(sizes), MAX_OPEN_PLANS)
        if family.latest and family.latest[0] == sizes:
            return family.latest[1]
        family.latest = None
        for tape, stage in family.open_stages:
            if (slots := tape.replay(sizes)) is not None:
                family.credit = min(family.credit + 1, 12)
                family.latest = sizes, (resized := stage.resized(slots))
                return resized
        multiples = family.multiples
        for at, (size, first) in enumerate(zip(sizes, family.first)):
            if size != first or at in multiples:
                multiples[at] = gcd(size, first, multiples.get(at, 64))
        if not multiples or family.credit <= 0:
            return None

        family.credit -= 1
        tape, stand_ins = Tape(sizes), _with_stand_ins(values)
        try:
            with tape.recording():
                taken = (
                    tape.input(at, _trusted(multiples[at])) if at in multiples else tape.pinned(at)
                    for at in range(len(sizes))
                )
                opened = {name: placeholder(tuple(next(taken) for _ in x.shape), x.dtype) for name, x in data.items()}
                stage = _trace(planner, graph, self.start, stand_ins | opened)
        except (Error, _Closed, TypeError, AttributeError) as error:
            # A Size cannot do all that an int can. If the fault is the model's or the input's, the plain trace says so.
            log.debug("cannot plan with open sizes: %s", error, exc_info=True)
            family.credit -= 0 if isinstance(error, DeviceError) else 2
            return None
        family.open_stages = [(tape, stage), *family.open_stages[: MAX_OPEN_PLANS - 1]]
        return stage.resized(tape.values)


def _trusted(multiple: int) -> int:
    """Two sizes share a small factor too often by chance."""
    return multiple if multiple >= 8 else 1


class _Closed(Exception):
    """A value that follows from open sizes would outlive the stage, and what comes after takes it for a constant."""


def _trace(planner: Planner, graph: Graph, start: int, values: Scope) -> Stage:
    scope = {**constants_of(graph), **values}
    end = _lower_until_cut(graph, start, scope)
    # Give back operations from the end, until none has made a sequence that outlives the plan.
    while not all(isinstance(x, Tensor) for x in still_needed(graph, end, scope).values()):
        end -= 1
        for name in graph.operations[end].outputs:
            scope.pop(name, None)
    live, is_last = still_needed(graph, end, scope), end == len(graph.operations)
    if is_last:
        live |= {port.name: scope[port.name] for port in graph.outputs if port.name in scope}
    elif any(x.node.is_known and not x.is_constant for x in live.values()):
        raise _Closed
    live = dict(zip(live, optimise(list(live.values()), planner.target.fuses_attention)))
    if is_last:
        live = {name: x if x.is_constant else _in_a_buffer_of_its_own(x) for name, x in live.items()}
    inputs, results = [x.node for x in values.values() if not x.is_constant], computed(live.values())
    supplied = [node for node in inputs_read_by(computed_nodes(results)) if node not in inputs]
    ports = {node: port for port, node in enumerate([*inputs, *results])}
    return Stage(
        planner.plan([*inputs, *supplied], results),
        end,
        [(node.primitive, node.dtype) for node in supplied if isinstance(node.primitive, Input)],
        tuple((node.shape, node.dtype) for node in results),
        {name: x if x.is_constant else Result(ports[x.node], x.view) for name, x in live.items()},
    )


def _in_a_buffer_of_its_own(x: Tensor) -> Tensor:
    """Unlike `copy`, this is not folded if `x` is measured."""
    return whole(Node(Raster((contiguous(x.shape),)), [x], x.shape, x.dtype))


def _lower_until_cut(graph: Graph, start: int, scope: Scope) -> int:
    """The position of the first operation that needs a value or a sequence which only the run has."""
    token = downloader.set(None)
    try:
        for position in range(start, len(graph.operations)):
            if not all(name in scope for name in graph.operations[position].reads):
                return position
            lower(graph.operations[position], scope)
        return len(graph.operations)
    except NeedsValue:
        return position
    finally:
        downloader.reset(token)


def still_needed(graph: Graph, position: int, scope: Scope) -> Scope:
    """Those that are read at `position` or later, apart from the graph's own weights."""
    last_reads, weights = graph.last_reads, constants_of(graph)
    return {name: x for name, x in scope.items() if last_reads.get(name, -1) >= position and x is not weights.get(name)}


def _with_stand_ins(values: Scope) -> Scope:
    return {name: x if x.is_constant else stand_in(x) for name, x in values.items()}


def stand_in(x: Tensor) -> Tensor:
    return Tensor(placeholder(x.node.shape, x.dtype).node, x.view)


def signature(node: Node) -> Hashable:
    """What a plan assumes about a node that it reads."""
    return node.key if node.is_constant else (node.shape, node.dtype)


def computed(tensors: Iterable[Tensor]) -> list[Node]:
    return list(dict.fromkeys(x.node for x in tensors if is_computed(x.node)))


def inputs_read_by(nodes: Iterable[Node]) -> list[Node]:
    return list(dict.fromkeys(x.node for node in nodes for x in node.inputs if isinstance(x.node.primitive, Input)))


def recall(recent: OrderedDict[Hashable, Any], key: Hashable, make: Callable[[], T], limit: int) -> T:
    """From a cache of what was used last."""
    found = recent.get(key)
    if found is None:
        found = recent[key] = make()
        if len(recent) > limit:
            recent.popitem(last=False)
    recent.move_to_end(key)
    return found
