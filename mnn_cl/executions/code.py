"""The source of one kernel. Launches with equal code share a program."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import pyopencl as cl

from ..runtime import Runtime, kernel_source
from .expressions import suffix


@dataclass(frozen=True)
class Code:
    name: str
    text: str
    """Its macros, accessors and files."""
    widths: frozenset[int]
    """Of the vectors that it needs the functions of common.cl for."""
    flags: tuple[str, ...] = ()
    """Macros that common.cl asks about."""
    exact_division: bool = False
    amend: Callable[[bytes], bytes] | None = None
    """A change to the compiled program."""

    @property
    def source(self) -> str:
        mathematics = lines(f"DEFINE_MATH({suffix(width)})" for width in sorted(self.widths))
        return lines(f"#define {flag}" for flag in self.flags) + kernel_source("common.cl") + mathematics + self.text

    def kernel(self, runtime: Runtime) -> cl.Kernel:
        return runtime.kernel([], self.name, prelude=self.source, exact_division=self.exact_division, amend=self.amend)


def lines(items: Iterable[str]) -> str:
    return "".join(f"{item}\n" for item in items)
