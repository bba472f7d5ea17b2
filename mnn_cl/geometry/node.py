"""The traced graph: each node is a primitive applied to views of other nodes, and its result is row-major."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np

from . import scalar
from .symbolic import varies
from .view import Shape, View, contiguous

SMALL = 4096
"""Constants of at most this many elements are computed at once. Larger ones wait until a device lacks them."""

ANY_CHAIN = 1000
"""The load allowance of a kernel that loads each element about once."""

HALF_MAX = 65504

_PASS_ON = frozenset({"add", "sub", "mul", "neg", "where", "cast"})

origin: ContextVar[str] = ContextVar("origin", default="")
"""The name of the model's node that is being lowered."""

_serials = itertools.count()
T = TypeVar("T")


class Operand(Protocol):
    @property
    def node(self) -> Node: ...
    @property
    def view(self) -> View: ...


@dataclass(frozen=True)
class Primitive:
    """An operation that has a kernel. Its fields are plain values, since its repr identifies it."""

    fuses_stores: ClassVar[bool] = True
    """Whether its kernel stores each element once, through an accessor that can apply elementwise work."""

    is_known: ClassVar[bool] = False
    """For an input, whether the host can tell its value while tracing."""

    def evaluate(self, node: Node, *inputs: np.ndarray) -> np.ndarray:
        """The result on the host, in any shape of the right size: it folds constants and checks kernels."""
        raise NotImplementedError

    def flops(self, node: Node) -> int:
        return node.size

    def load_allowance(self, node: Node, index: int) -> int:
        """How long a chain of elementwise work is worth computing each time its kernel loads input `index`."""
        return 0


@dataclass(frozen=True)
class Constant(Primitive):
    """An array on the host, in `Node.value`."""


@dataclass(frozen=True)
class Input(Primitive):
    """An array that a run supplies. If it is already on the device, it is in `Node.array`."""


@dataclass(frozen=True)
class Elementwise(Primitive):
    """A function of `scalar.FUNCTIONS` over inputs that all have the node's shape."""

    function: str

    def evaluate(self, node: Node, *inputs: np.ndarray) -> np.ndarray:
        return scalar.FUNCTIONS[self.function](*inputs)

    def load_allowance(self, node: Node, index: int) -> int:
        return ANY_CHAIN


@dataclass(frozen=True)
class Raster(Primitive):
    """Each input is copied to its target, a region of the result. The regions cover it and do not overlap."""

    targets: tuple[View, ...]
    fuses_stores = False

    def evaluate(self, node: Node, *inputs: np.ndarray) -> np.ndarray:
        if self.targets == (contiguous(node.shape),):
            return inputs[0]
        result = np.empty(node.shape, node.dtype)
        for target, source in zip(self.targets, inputs):
            region = target.of(result)
            region[...] = source.reshape(region.shape)
        return result

    def flops(self, node: Node) -> int:
        return 0

    def load_allowance(self, node: Node, index: int) -> int:
        return ANY_CHAIN


class Node:
    def __init__(self, primitive: Primitive, inputs: Sequence[Operand], shape: Shape, dtype: np.dtype) -> None:
        self.primitive = primitive
        self.inputs = tuple(inputs)
        self.shape = shape
        self.dtype = dtype
        self.size = prod(shape)
        self.origin = origin.get()
        self.serial = next(_serials)
        self.value: np.ndarray | None = None
        self.array: Any = None
        self.is_known: bool = (
            primitive.is_known if isinstance(primitive, Input) else all(x.node.is_known for x in inputs)
        )
        self.is_constant: bool = (
            self.is_known and not isinstance(primitive, Input) and all(x.node.is_constant for x in inputs)
        )
        if self.is_constant and varies((shape, *(x.view for x in inputs))):
            self.is_constant = False  # known, but not the same for all the shapes that the plan will serve
        # Elementwise work can run as soon as the last other primitive that it depends on has.
        self.stage: int = -1 if self.is_constant else self.serial
        self.is_huge = False
        """Whether it takes in a number that half precision cannot hold, as an attention mask does."""
        if isinstance(primitive, Elementwise):
            self.stage = max(x.node.stage for x in inputs)
            self.is_huge = primitive.function in _PASS_ON and any(_is_huge(x.node) for x in inputs)

    @cached_property
    def key(self) -> bytes:
        """Equal for constants that are computed alike, so that plans share them without computing them again."""
        digest = hashlib.blake2b(repr((self.primitive, self.shape, self.dtype.name)).encode(), digest_size=16)
        if self.inputs:
            digest.update(repr([(x.node.key, x.view) for x in self.inputs]).encode())
        elif self.value is not None and self.size <= SMALL:
            digest.update(self.value.tobytes())
        else:
            digest.update(b"%d" % self.serial)
        return digest.digest()

    def evaluate(self) -> np.ndarray:
        """The value of a node that is known."""
        values: dict[Node, np.ndarray] = {}
        for node in post_order([self], lambda node: [x.node for x in node.inputs] if node.value is None else []):
            values[node] = node.value if node.value is not None else node._compute(values)
        if self.size <= SMALL:
            self.value = values[self]
        return values[self]

    def _compute(self, values: dict[Node, np.ndarray]) -> np.ndarray:
        with np.errstate(all="ignore"):
            result = self.primitive.evaluate(self, *(read(values[x.node], x.view) for x in self.inputs))
            return np.asarray(result).astype(self.dtype, order="C", copy=False).reshape(self.shape)


def _is_huge(node: Node) -> bool:
    is_number = node.value is not None and node.value.size == 1 and node.dtype.kind == "f"
    return HALF_MAX < abs(node.evaluate().item()) < np.inf if is_number else node.is_huge


def read(array: np.ndarray, view: View) -> np.ndarray:
    return (view.of(array) if array.size else array).reshape(view.shape)


def post_order(roots: Iterable[T], children: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """Everything that the roots reach, each after its children. Graphs are deeper than Python's stack."""
    seen: set[T] = set()
    stack: list[tuple[Any, Iterator[T]]] = [(None, iter(roots))]
    while stack:
        item, remaining = stack[-1]
        child = next((child for child in remaining if child not in seen), None)
        if child is not None:
            seen.add(child)
            stack.append((child, iter(children(child))))
        else:
            stack.pop()
            if stack:
                yield item
