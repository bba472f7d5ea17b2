"""Sizes that stay open while a model is traced, so that one plan serves many shapes.

A `Size` acts as the integer that it is in this trace, and its `Tape` records what is done with it: arithmetic as steps,
and the outcome of each comparison as a condition. Code that needs a real int gets one, under the condition that the
size has just that value. So any code stays right, and new input sizes that meet all conditions would have led it the
same way: evaluating the steps is then all the planning that they need.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial, reduce, wraps
from itertools import combinations
from math import gcd, prod
from typing import Any, TypeVar

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_recording: ContextVar[Tape | None] = ContextVar("tape", default=None)


class Tape:
    """Its slots hold the input sizes, and then the result of each step."""

    def __init__(self, inputs: Sequence[int]) -> None:
        self.values: list[Any] = list(inputs)
        self.memo: dict[Hashable, Any] = {}
        self._steps: dict[tuple[Callable[[Any, Any], Any], int, int], int] = {}
        self._numbers: dict[float, int] = {}
        self._program: list[tuple[int, Callable[[Any, Any], Any], int, int]] = []
        self._conditions: set[int] = set()
        self._inputs: dict[int, Size] = {}
        self._shifted: dict[tuple[int, ...], tuple[Size, int]] = {}
        self._input_count = len(inputs)

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = _recording.set(self)
        try:
            yield
        finally:
            _recording.reset(token)
            self.memo.clear()

    def replay(self, inputs: Sequence[int]) -> list[Any] | None:
        """The slots for other input sizes, unless they break a condition."""
        expected, conditions = self.values, self._conditions
        values = [*inputs, *expected[self._input_count :]]
        if any(values[slot] != expected[slot] for slot in range(self._input_count) if slot in conditions):
            return None
        try:
            for slot, function, left, right in self._program:
                values[slot] = value = function(values[left], values[right])
                if value != expected[slot] and slot in conditions:
                    return None
        except ZeroDivisionError:
            return None
        return values

    def step(self, function: Callable[[Any, Any], Any], a: Any, b: Any) -> int:
        """The slot that holds `function(a, b)`."""
        return self._step(function, self.slot_of(a), self.slot_of(b))

    def _step(self, function: Callable[[Any, Any], Any], left: int, right: int) -> int:
        key = function, left, right
        if key not in self._steps:
            self._steps[key] = len(self.values)
            self._program.append((len(self.values), *key))
            self.values.append(function(self.values[left], self.values[right]))
        return self._steps[key]

    def slot_of(self, x: Any) -> int:
        if isinstance(x, Size) and x.tape is self:
            factors = x.slots if x.factor == 1 and x.slots else (*x.slots, self.slot_of(x.factor))
            return reduce(partial(self._step, operator.mul), factors)
        if hint(x) not in self._numbers:
            self._numbers[hint(x)] = len(self.values)
            self.values.append(hint(x))
        return self._numbers[hint(x)]

    def pinned(self, slot: int) -> Any:
        """The value in a slot, which is a condition from now on."""
        self._conditions.add(slot)
        return self.values[slot]

    def input(self, slot: int, multiple: int = 1) -> Any:
        """An input size, left open on condition that it is a multiple of `multiple`."""
        size = self._size(slot)
        if multiple > 1 and is_open(size) and size.slots == (slot,) and size % multiple == 0:
            size = size // multiple * multiple
        self._inputs.setdefault(hint(size), size)
        return size

    def sum(self, a: Any, b: Any) -> Any:
        a, b = (a, b) if is_open(a) else (b, a)
        slot = self.step(operator.add, a, b)
        if not is_open(b):
            self._shifted[(slot,)] = a, b
        return self._size(slot)

    def terms(self, x: Size) -> tuple[Size, int]:
        """`x` as a product plus a number. Through them, the sizes of a padded, strided window come out as products."""
        base, shift = self._shifted.get(x.slots, (Size(self, 1, x.slots), 0))
        return Size(self, base.factor * x.factor, base.slots), shift * x.factor

    def _size(self, slot: int) -> Any:
        """A size that equals an input's is taken to be it, as the past length plus 1 is the length of the mask."""
        if abs(self.values[slot]) <= 1:
            return self.pinned(slot)
        size = Size(self, 1, (slot,))
        known = self._inputs.get(size.value, size)
        return known if known == size else size


def _comparison(function: Callable[[Any, Any], bool]) -> Callable[[Size, Any], Any]:
    def compare(a: Size, b: Any) -> Any:
        if not isinstance(b, int | float | Size) and not hasattr(b, "__array__"):
            return NotImplemented
        if not a.is_open or (isinstance(b, Size) and (a.tape, a.factor, a.slots) == (b.tape, b.factor, b.slots)):
            return function(a.value, b.value if isinstance(b, Size) and b.tape is a.tape else b)
        if getattr(b, "ndim", 0):
            return function(int(a), b)
        return bool(a.tape.pinned(a.tape.step(function, a, b.item() if hasattr(b, "item") else b)))

    return compare


def _arithmetic(
    plain: Callable[[Any, Any], Any], open_form: Callable[[Tape, Size, Size], Any] | None = None
) -> tuple[Callable[[Size, Any], Any], ...]:
    """An operator and its reflection. With anything but an integer, or without an open form, they pin the size."""

    def apply(a: Any, b: Any) -> Any:
        tape = _recording.get()
        if tape and open_form and all(isinstance(x, int | Size) for x in (a, b)):
            return open_form(tape, *(x if is_open(x) else Size(tape, int(x), ()) for x in (a, b)))
        if not all(hasattr(x, "__float__") for x in (a, b)):
            return NotImplemented
        return plain(*(int(x) if isinstance(x, Size) else x for x in (a, b)))

    return apply, lambda a, b: apply(b, a)


def _monomial(tape: Tape, factor: int, slots: Sequence[int]) -> Any:
    return Size(tape, factor, tuple(sorted(slots))) if factor and slots else factor


def _cancelled(tape: Tape, a: Size, b: Size) -> tuple[Any, Any, Any]:
    """What two sizes have in common, and the rest of each."""
    factor, left, right = gcd(a.factor, b.factor) or 1, list(a.slots), list(b.slots)
    common = []
    for slot in a.slots:
        if slot in right:
            common.append(slot)
            left.remove(slot)
            right.remove(slot)
    return (
        _monomial(tape, factor, common),
        _monomial(tape, a.factor // factor, left),
        _monomial(tape, b.factor // factor, right),
    )


def _add(tape: Tape, a: Size, b: Size) -> Any:
    if not a.factor or not b.factor:
        return _monomial(tape, a.factor or b.factor, a.slots or b.slots)
    if not a.slots or not b.slots:
        size, number = (a, b.factor) if a.slots else (b, a.factor)
        a, shift = tape.terms(size)
        b = Size(tape, shift + number, ())
        if not b.factor:
            return _monomial(tape, a.factor, a.slots)
    common, left, right = _cancelled(tape, a, b)
    return common * (tape.sum(left, right) if varies((left, right)) else left + right)


def _divide(tape: Tape, a: Size, b: Size) -> Any:
    base, shift = tape.terms(a)
    if shift and b.factor and not b.slots and base.factor % b.factor == 0:
        return base // b.factor + shift // b.factor
    _, left, right = _cancelled(tape, a, b)
    if not is_open(right) and (not is_open(left) or abs(right) == 1):
        return left * right if abs(right) == 1 else left // right
    slot = tape.step(operator.floordiv, left, right)
    if not is_open(right):
        return Size(tape, 1, (slot,))
    # Equal sizes that were reached in different ways do not cancel. What is left is then a part of the dividend.
    quotient, slots = tape.values[slot], left.slots if is_open(left) else ()
    parts = (Size(tape, 1, part) for count in range(len(slots) - 1, 0, -1) for part in combinations(slots, count))
    part = next((part for part in parts if abs(part.value) > 1 and quotient and quotient % part.value == 0), None)
    if part is not None and Size(tape, 1, (slot,)) == part * (quotient // part.value):
        return part * (quotient // part.value)
    return tape.pinned(slot)


def _remainder(tape: Tape, a: Size, b: Size) -> Any:
    common, left, right = _cancelled(tape, a, b)
    if not is_open(right) and (not is_open(left) or abs(right) == 1):
        return 0 if abs(right) == 1 else common * (left % right)
    slot = tape.step(operator.mod, a, b)
    return Size(tape, 1, (slot,)) if tape.values[slot] else tape.pinned(slot)


class Size:
    """`factor` times the values in some slots of a tape. As a product, it cancels when a shape is divided."""

    __slots__ = ("factor", "slots", "tape", "value")
    __array_ufunc__ = None

    def __init__(self, tape: Tape, factor: int, slots: tuple[int, ...]) -> None:
        self.tape, self.factor, self.slots = tape, factor, slots
        self.value = self.given(tape.values)

    def given(self, values: Sequence[int]) -> int:
        return prod(map(values.__getitem__, self.slots), start=self.factor)

    @property
    def slot(self) -> int:
        """One slot that holds the whole product. The tape has to be recording."""
        return self.tape.slot_of(self)

    @property
    def is_open(self) -> bool:
        return self.tape is _recording.get()

    def __index__(self) -> int:
        return self.tape.pinned(self.slot) if self.is_open else self.value

    def __float__(self) -> float:
        return float(int(self))

    def __format__(self, specification: str) -> str:
        return format(int(self), specification)

    def __repr__(self) -> str:
        return f"~{self.value}"

    def __hash__(self) -> int:
        return hash(self.value)

    def __bool__(self) -> bool:
        return self != 0

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def bit_length(self) -> int:
        return int(derived(int.bit_length, self if self.is_open else self.value))

    __int__ = __index__
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __add__, __radd__ = _arithmetic(operator.add, _add)
    __sub__, __rsub__ = _arithmetic(operator.sub, lambda tape, a, b: _add(tape, a, Size(tape, -b.factor, b.slots)))
    __mul__, __rmul__ = _arithmetic(
        operator.mul, lambda tape, a, b: _monomial(tape, a.factor * b.factor, a.slots + b.slots)
    )
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv, _divide)
    __mod__, __rmod__ = _arithmetic(operator.mod, _remainder)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __pow__, __rpow__ = _arithmetic(operator.pow)


def is_open(x: object) -> bool:
    return isinstance(x, Size) and x.is_open


def varies(x: object) -> bool:
    """Whether a size is open, or any within nested tuples or lists."""
    return _recording.get() is not None and _holds_size((x,))


def _holds_size(items: Sequence[object]) -> bool:
    return any(
        type(x) is Size or (isinstance(x, (tuple, list)) and _holds_size(x)) for x in items if type(x) is not int
    )


def integer(x: Any) -> int:
    """`int(x)`, except that an open size stays one."""
    return x if isinstance(x, Size) else int(x)  # type: ignore[return-value]


def hint(x: T) -> T:
    """The value in this trace, under no condition: for choices that affect only speed."""
    return x.value if isinstance(x, Size) else x  # type: ignore[return-value]


def _require(comparison: bool) -> None:
    """Making the comparison has already put it on the tape as a condition."""
    assert comparison


def about(x: int, least: int = 0) -> int:
    """The value in this trace, on condition that others are within a factor of 2 of it, or both at most `least`."""
    if is_open(x):
        _require(x <= max(2 * hint(x), least))
        _require(hint(x) <= least or 2 * x >= hint(x))
    return hint(x)


def room_for(nbytes: int) -> int:
    """A number of bytes that leaves an open size room to grow, on condition that it grows no further."""
    if not is_open(nbytes):
        return nbytes
    room = max(hint(nbytes) + min(hint(nbytes), 64 << 20), 1 << 20)
    _require(nbytes <= room)
    return room


def always_divides(divisor: int, x: Any) -> bool:
    """Whether it does for any value of an open size. This makes no condition."""
    return (x.factor if isinstance(x, Size) else x) % divisor == 0


def derived(function: Callable[[int], int], x: Any) -> Any:
    """`function(x)`, which leaves an open size open."""
    return Size(x.tape, 1, (x.tape.step(_of_first(function), x, x),)) if is_open(x) else function(x)


@lru_cache(maxsize=64)
def _of_first(function: Callable[[int], int]) -> Callable[[int, int], int]:
    return lambda x, _: function(x)


def resolved(x: Any, values: Sequence[int]) -> Any:
    """`x`, or nested tuples, with each size as it is for the slots that `Tape.replay` gave."""
    if isinstance(x, Size):
        return x.given(values)
    if not isinstance(x, tuple):
        return x
    items = [resolved(item, values) for item in x]
    return tuple(items) if type(x) is tuple else type(x)(*items)


def memoised(function: F) -> F:
    """A cache that keeps what is worked out for open sizes apart, for only as long as their tape is recorded."""
    for_numbers = lru_cache(maxsize=16384)(function)

    @wraps(function)
    def cached(*arguments: Hashable) -> Any:
        tape = _recording.get()
        if tape is None or not varies(arguments):
            return for_numbers(*arguments)
        key = function, arguments
        if key not in tape.memo:
            tape.memo[key] = function(*arguments)
        return tape.memo[key]

    return cached  # type: ignore[return-value]
