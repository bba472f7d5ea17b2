"""A unit: one kernel with its bound arguments and its work size."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import pyopencl as cl

from ..geometry.symbolic import Size, hint, resolved
from .code import Code

Argument: TypeAlias = "cl.MemoryObject | int"
"""Memory, or the place among a plan's inputs and results of memory that changes from run to run."""


@dataclass(eq=False)
class Unit:
    kernel: cl.Kernel
    groups: int
    group_size: int
    name: str
    memories: list[Argument]
    numbers: tuple[Any, ...] = ()
    """Integers, and sizes that are left open."""
    nodes: tuple[str, ...] = ()
    """The model's nodes that it does the work of."""
    flops: int = 0
    nbytes: int = 0
    pieces: int = 1
    link: "Link | None" = None

    def __post_init__(self) -> None:
        for position, memory in enumerate(self.memories):
            if not isinstance(memory, int):
                self.kernel.set_arg(position, memory)
        self._open = [
            (position, number.slot) for position, number in enumerate(self.numbers) if isinstance(number, Size)
        ]
        self._groups, self.groups = self.groups, hint(self.groups)
        self._words = array("i", map(hint, self.numbers))
        if self.numbers:
            self.kernel.set_arg(len(self.memories), self._words.tobytes())

    def resize(self, values: Sequence[int]) -> None:
        """Give its open sizes the values that they have for other inputs."""
        self.groups = resolved(self._groups, values)
        for position, slot in self._open:
            self._words[position] = values[slot]
        if self._open:
            self.kernel.set_arg(len(self.memories), self._words.tobytes())

    @property
    def global_size(self) -> tuple[int]:
        return (self.groups * self.group_size,)

    @property
    def local_size(self) -> tuple[int]:
        return (self.group_size,)

    def parts(self) -> list[tuple[tuple[int], tuple[int] | None]]:
        """The global size and offset of each piece."""
        if self.pieces == 1:
            return [(self.global_size, None)]
        ends = [self.groups * piece // self.pieces * self.group_size for piece in range(self.pieces + 1)]
        return [((end - start,), (start,)) for start, end in pairwise(ends) if end > start]


@dataclass(frozen=True)
class Link:
    """What it takes to make a unit part of a chain."""

    code: Code
    weights: tuple[int, int, int]
    """Which of its memories holds its largest constant, from which byte on, and how many bytes that has."""
