"""The arguments of one kernel: its memory, and a struct of integers. Numbers go there so that programs are shared."""

from __future__ import annotations

from dataclasses import dataclass, field
from math import prod

import numpy as np

from ..geometry.symbolic import derived, hint, integer
from ..geometry.view import ceil_div
from .expressions import c_type
from .placement import Place, Storage


def stored_type(storage: Storage) -> str:
    return "half" if storage.dtype == np.float16 else c_type(storage.dtype)


@dataclass
class Arguments:
    storages: dict[Storage, bool] = field(default_factory=dict)
    """Whether the kernel writes to each."""
    numbers: list[int] = field(default_factory=list)
    offsets: dict[int, Storage] = field(default_factory=dict)
    """The numbers to which the start of a storage is added, once the memory plan has decided it."""
    troubles: set[str] = field(default_factory=set)
    """What the kernel can report."""
    moved: dict[Storage, int] = field(default_factory=dict)
    """How many elements of each storage its accessors reach."""

    @property
    def nbytes(self) -> int:
        return sum(count * storage.dtype.itemsize for storage, count in self.moved.items())

    def number(self, value: int) -> str:
        self.numbers.append(integer(value))
        return f"numbers.n{len(self.numbers) - 1}"

    def offset(self, place: Place) -> str:
        storage, reach = place.storage, prod(digit.size for digit in place.view.digits if digit.stride)
        self.moved[storage] = min(self.moved.get(storage, 0) + hint(reach), hint(storage.node.size))
        self.offsets[len(self.numbers)] = storage
        return self.number(place.view.offset + storage.head_bytes // storage.dtype.itemsize)

    def scalar(self, value: np.ndarray) -> str:
        """A constant of any type, passed as its bits."""
        if value.dtype.itemsize == 8:
            low, high = map(self.number, value.reshape(1).view(np.int32).tolist())
            return f"as_{c_type(value.dtype)}((int2)({low}, {high}))"
        if value.dtype.kind == "f":
            return f"as_float({self.number(value.astype(np.float32).view(np.int32).item())})"
        return f"({c_type(value.dtype)}){self.number(value.astype(np.int32).item())}"

    def quotient(self, dividend: str, divisor: int) -> str:
        """Division of a non-negative int as a multiplication and a shift."""
        magic, shift = (self.number(derived(function, divisor)) for function in (_magic, _shift))
        return f"quotient({dividend}, {magic}, {shift})"

    def memory(self, storage: Storage, writes: bool = False) -> str:
        self.storages[storage] = writes or self.storages.get(storage, False)
        return f"memory{list(self.storages).index(storage)}"

    @property
    def table(self) -> int | None:
        """Which memory it reports to: one that it writes to anyway, or else one more."""
        headed = (at for at, (storage, writes) in enumerate(self.storages.items()) if writes and storage.head_bytes)
        return next(headed, len(self.storages)) if self.troubles else None

    def declarations(self) -> str:
        """PARAMETERS declares the arguments of the kernel and its helpers, and ARGUMENTS passes them on."""
        types = [_declare(*item) for item in self.storages.items()]
        types += ["global uchar *"] * (self.table == len(types))
        names = [f"memory{index}" for index in range(len(types))]
        fields = ", ".join(["row", *(f"n{index}" for index in range(len(self.numbers)))])
        return (
            f"typedef struct {{ int {fields}; }} Numbers;\n"
            f"#define PARAMETERS {', '.join(map(' '.join, zip(types, names)))}, CONTEXT\n"
            f"#define ARGUMENTS {', '.join(names)}, PASS_CONTEXT\n"
        ) + f"#define REPORTS memory{self.table}\n" * bool(self.troubles)


def _shift(divisor: int) -> int:
    return (divisor - 1).bit_length()


def _magic(divisor: int) -> int:
    """As a signed 32-bit number."""
    return ceil_div(1 << (31 + _shift(divisor)), divisor) - (1 << 32)


def _declare(storage: Storage, writes: bool) -> str:
    if storage.image:
        return "write_only image2d_t" if writes else "read_only image2d_t"
    return f"global {'' if writes else 'const '}{stored_type(storage)} *restrict"
