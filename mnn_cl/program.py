"""Runs graphs on one device: finds or makes the plans for the inputs' shapes, and enqueues them.

A value here is a tensor that is either constant or a view of a node whose `array` is on the device. Usually one plan
covers a whole graph. Where lowering needs data that only the run has, the plan ends, that one operation is lowered
within the run, and the next plan takes over. A sequence never enters or leaves a plan: if it outlives one, the
operations that make and read it are lowered within the run too.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from contextvars import copy_context
from functools import partial
from itertools import count, starmap
from math import prod
from typing import Any, TypeVar

import numpy as np
import pyopencl as cl

from .errors import UnsupportedOperator
from .executions.plan import Plan
from .executions.planner import Planner
from .formats.graph import Graph
from .geometry.fusion import computed_nodes, is_computed
from .geometry.measured import Measured
from .geometry.node import Elementwise, Input, Node, Raster, read
from .geometry.tensor import Tensor, downloader, whole
from .geometry.variable import Function, caller, variable
from .geometry.view import Shape
from .ops.tracer import Scope, constants_of, lower, runner
from .runtime import Memory
from .stages import MAX_PLANS, Stages, computed, inputs_read_by, recall, signature, stand_in, still_needed

MAX_PLACES = 4096
"""Plans are kept for so many of the places in a model at which one starts."""

BODIES_AHEAD = 32
"""How far the host may get ahead of the device in a loop, which bounds the wait after Ctrl-C."""

T = TypeVar("T")


def resident(shape: Shape, dtype: np.dtype, memory: Memory | None) -> Node:
    node = Node(Input(), (), shape, dtype)
    node.array = memory
    return node


class Program:
    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self.ran_without_waiting = False
        """Whether the latest run was one plan, so that the host had only to enqueue it."""
        self.observer: Callable[[Plan], None] | None = None
        """Is shown each plan just after it was enqueued."""
        self._plans: OrderedDict[Hashable, Any] = OrderedDict()
        self._tickets, self._bodies = count(), count(1)

    def forget_plans(self) -> None:
        self._plans.clear()

    def run(self, graph: Graph, inputs: Scope) -> list[Tensor]:
        """The graph's outputs. Each is constant, or else row-major in a buffer of its own."""
        self.ran_without_waiting = True
        outputs = self._run(graph, inputs)
        for port, x in zip(graph.outputs, outputs):
            if not isinstance(x, Tensor):
                raise UnsupportedOperator(f"output {port.name!r}: a model's outputs must be tensors, not sequences")
        return outputs

    def _run(self, graph: Graph, inputs: Scope) -> list[Tensor]:
        values, position = inputs, 0
        while True:
            tensors = {name: x for name, x in values.items() if isinstance(x, Tensor)}
            sequences = {name: x for name, x in values.items() if name not in tensors}
            stages = recall(self._plans, (graph, position), partial(Stages, position), MAX_PLACES)
            stage = stages.find(self.planner, graph, tensors)
            nodes = [x.node for x in tensors.values() if not x.is_constant]
            memories = self.launch(stage.plan, [*map(self._memory, nodes), *starmap(self._supply, stage.supplied)])
            nodes += [resident(*result, memory) for result, memory in zip(stage.results, memories)]
            values = sequences | {
                name: x if isinstance(x, Tensor) else Tensor(nodes[x.port], x.view) for name, x in stage.live.items()
            }
            if stage.end == len(graph.operations):
                return [values[port.name] for port in graph.outputs]
            values, position = self._lower_now(graph, stage.end, values), stage.end + 1

    def launch(self, plan: Plan, inputs: Sequence[Memory]) -> list[Memory]:
        results = plan.run(inputs)
        if self.observer:
            plan.one_by_one.bind([*inputs, *results])
            self.observer(plan)
        return results

    def _remembered(self, place: Hashable, key: Hashable, make: Callable[[], T]) -> T:
        return recall(recall(self._plans, place, OrderedDict, MAX_PLACES), key, make, MAX_PLANS)

    def _lower_now(self, graph: Graph, position: int, values: Scope) -> Scope:
        self.ran_without_waiting = False
        operation, weights = graph.operations[position], constants_of(graph)
        scope = {name: values.get(name) or weights[name] for name in operation.reads}
        context = copy_context()
        context.run(downloader.set, self.download)
        context.run(caller.set, self._call)
        context.run(runner.set, self._run_body)
        context.run(lower, operation, scope)
        made = still_needed(graph, position + 1, {name: scope[name] for name in operation.outputs if name})
        return still_needed(graph, position + 1, values) | self._settled(made)

    def _run_body(self, graph: Graph, inputs: Scope) -> list[Tensor]:
        if next(self._bodies) % BODIES_AHEAD == 0:
            self.planner.runtime.queue.finish()
        self._compute(computed(x for x in inputs.values() if isinstance(x, Tensor)))
        return self._run(graph, inputs | self._settled({port.name: inputs[port.name] for port in graph.inputs}))

    def _call(self, function: Function, arguments: Sequence[Any]) -> Tensor:
        data = self._settled({at: x for at, x in enumerate(arguments) if isinstance(x, Tensor) and not x.is_constant})

        def trace() -> tuple[Plan, Tensor]:
            stand_ins = {at: stand_in(x) for at, x in data.items()}
            result = function(*(stand_ins.get(at, x) for at, x in enumerate(arguments))).copy()
            return self.planner.plan([x.node for x in stand_ins.values()], [result.node]), result

        settled = (data.get(at, x) for at, x in enumerate(arguments))
        key = tuple((x.view, signature(x.node)) if isinstance(x, Tensor) else x for x in settled)
        plan, result = self._remembered(function, key, trace)
        (memory,) = self.launch(plan, [self._memory(x.node) for x in data.values()])
        return whole(resident(result.shape, result.dtype, memory))

    def _settled(self, values: dict[T, Tensor]) -> dict[T, Tensor]:
        """On the device and without offsets, which may differ each time and would each need a plan."""
        tensors = {name: x for name, x in values.items() if isinstance(x, Tensor)}
        self._compute(computed(tensors.values()))
        copies = {name: variable(x) if x.is_constant else x.copy() for name, x in tensors.items() if x.view.offset}
        self._compute(computed(copies.values()))
        return values | copies

    def download(self, x: Tensor) -> np.ndarray:
        """Compute `x` if need be, and wait for its value."""
        if x.is_constant:
            return x.numpy()
        array = x.node.value
        if array is None:
            # What led to the value usually leads to the operator's result too, so the costly parts of it are kept.
            costly = (node for node in computed_nodes([x.node]) if not isinstance(node.primitive, Elementwise))
            self._compute(computed([x, *map(whole, costly)]))
            array = np.empty(x.node.shape, x.dtype)
            cl.enqueue_copy(self.planner.runtime.queue, array, self._memory(x.node))
        return read(array, x.view)

    def _compute(self, wanted: Sequence[Node]) -> None:
        """Make these nodes resident."""
        for node in filter(_is_plain_copy, wanted):
            _make_resident(node, self._copy(node))
        if results := list(filter(is_computed, wanted)):
            nodes = computed_nodes(results)
            inputs = inputs_read_by(nodes)
            key = _structure(inputs, nodes, results)
            plan = self._remembered(results[0].origin, key, lambda: self.planner.plan(inputs, results))
            for node, memory in zip(results, self.launch(plan, [*map(self._memory, inputs)])):
                _make_resident(node, memory)

    def _copy(self, node: Node) -> Memory:
        assert isinstance(node.primitive, Raster)
        runtime, size = self.planner.runtime, node.dtype.itemsize
        memory = runtime.allocate(node.size * size)
        for source, target in zip(node.inputs, node.primitive.targets):
            offsets = {"src_offset": source.view.offset * size, "dst_offset": target.offset * size}
            cl.enqueue_copy(
                runtime.queue, memory, self._memory(source.node), byte_count=prod(target.shape) * size, **offsets
            )
        return memory

    def _memory(self, node: Node) -> Memory:
        """Of an input. Tickets and variables get theirs when it is first needed."""
        if node.array is None:
            node.array = self._ticket() if node.value is None else self._upload(node.value)
        return node.array

    def _supply(self, kind: Input, dtype: np.dtype) -> Memory:
        return self._upload(kind.array().astype(dtype)) if isinstance(kind, Measured) else self._ticket()

    def _ticket(self) -> Memory:
        return self._upload(np.array(next(self._tickets) % 2**32, np.uint32))

    def _upload(self, array: np.ndarray) -> Memory:
        runtime = self.planner.runtime
        memory = runtime.allocate(array.nbytes)
        if array.size == 1:  # unlike a copy, a fill need not be waited for
            cl.enqueue_fill_buffer(runtime.queue, memory, array, 0, array.nbytes)
        else:
            cl.enqueue_copy(runtime.queue, memory, array)
        return memory


def _structure(inputs: Sequence[Node], nodes: Sequence[Node], results: Sequence[Node]) -> Hashable:
    """Equal for work that one plan can do."""
    numbers = {node: number for number, node in enumerate([*inputs, *nodes])}
    work = [
        (node.primitive, *((x.node.key if x.node.is_constant else numbers[x.node], x.view) for x in node.inputs))
        for node in nodes
    ]
    return (*map(signature, numbers), *work, *(numbers[node] for node in results))


def _is_plain_copy(node: Node) -> bool:
    """Whether it only joins unbroken stretches of buffers, as slicing and stacking a loop's steps does."""
    if not isinstance(node.primitive, Raster) or not all(isinstance(x.node.primitive, Input) for x in node.inputs):
        return False
    return all(
        digit.stride == 1 for view in (*node.primitive.targets, *(x.view for x in node.inputs)) for digit in view.digits
    )


def _make_resident(node: Node, memory: Memory) -> None:
    node.primitive, node.inputs, node.array = Input(), (), memory
