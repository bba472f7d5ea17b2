"""Generates the accessors through which kernels load and store, which are the only generated code.

An accessor takes one coordinate for each axis of a view. The last is a multiple of the vector width, and the
accessor moves that many elements along the last axis. It hides the strides, buffer or image, float or half, a ragged
end, and the elementwise work that was fused in. Where the accessors of a kernel overlap, there is no ragged end: the
last vector starts early enough to be whole, and does some elements again.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from ..geometry.node import Elementwise, Node
from ..geometry.symbolic import always_divides, is_open
from ..geometry.view import Axis, View, compose
from .arguments import Arguments, stored_type
from .expressions import c_type, expression, mask_type, suffix
from .placement import Place, Placement, Storage


class Accessor:
    """The body of one load or store function."""

    def __init__(
        self,
        arguments: Arguments,
        placement: Placement,
        fused: Collection[Node],
        shape: tuple[int, ...],
        width: int,
        overlaps: bool,
    ) -> None:
        self.arguments, self.placement, self.fused, self.width = arguments, placement, fused, width
        self.parameters = [f"i{axis}" for axis in range(len(shape))]
        self.coordinates = list(self.parameters)
        self.lines: list[str] = []
        self.values: dict[tuple[Node, View], str] = {}
        is_even = always_divides(width, shape[-1])
        self.overlaps, self.ragged = not is_even and overlaps, not is_even and not overlaps
        if self.overlaps:
            self.coordinates[-1] = self._let(
                "int", f"min({self.parameters[-1]}, {arguments.number(shape[-1] - width)})"
            )
        elif not is_open(shape[-1]) and shape[-1] < min(width, 4):  # a picture's three channels then need no test
            self.lines.append(f"const int lanes = {shape[-1]};")
        elif self.ragged:
            self.lines.append(f"const int lanes = {arguments.number(shape[-1])} - {self.coordinates[-1]};")

    def function(self, name: str, returns: str, value_type: str | None = None) -> str:
        """The finished function, and a macro that hands it the kernel's arguments."""
        names = [*self.parameters, *["value"] * bool(value_type)]
        parameters = ", ".join(f"const {value_type if each == 'value' else 'int'} {each}" for each in names)
        body = "".join(f"    {line}\n" for line in self.lines)
        return (
            f"INLINE {returns} {name}_(PARAMETERS, {parameters}) {{\n{body}}}\n"
            f"#define {name}({', '.join(names)}) {name}_(ARGUMENTS, {', '.join(names)})\n"
        )

    def value(self, node: Node, view: View) -> str:
        """The variable that holds this view of a node."""
        if (node, view) not in self.values:
            self.values[node, view] = self._let(c_type(node.dtype, self.width), self._compute(node, view))
        return self.values[node, view]

    def filled(self, variable: str, dtype: np.dtype, fill: float) -> str:
        """`variable`, with `fill` in the lanes that are past the end, or that the vector before had."""
        if not self.ragged and not self.overlaps:
            return variable
        mask, vector = mask_type(dtype, self.width), c_type(dtype, self.width)
        test = f">= {self.parameters[-1]} - {self.coordinates[-1]}" if self.overlaps else "< lanes"
        inside = f"convert_{mask}((int{self.width})({', '.join(map(str, range(self.width)))}) {test})"
        return f"{inside} ? {variable} : ({vector})({self.arguments.scalar(np.array(fill, dtype))})"

    def _let(self, type_name: str, text: str) -> str:
        self.lines.append(f"const {type_name} v{len(self.lines)} = {text};")
        return f"v{len(self.lines) - 1}"

    def _compute(self, node: Node, view: View) -> str:
        if node in self.fused:
            assert isinstance(node.primitive, Elementwise)
            operands = [self.value(x.node, _composed(view, x.view)) for x in node.inputs]
            return expression(node.primitive.function, operands, node.inputs[-1].node.dtype, node.dtype, self.width)
        if node.is_constant and node.size == 1:
            return f"({c_type(node.dtype, self.width)})({self.arguments.scalar(node.evaluate())})"
        return self._read(self.placement.locate(node, view))

    def _index(self, coordinate: str, axis: Axis) -> str:
        """What a coordinate adds to the address."""
        terms = []
        for digit in reversed(axis[1:]):
            above = self._let("int", self.arguments.quotient(coordinate, digit.size))
            terms.append((f"({coordinate} - {above} * {self.arguments.number(digit.size)})", digit.stride))
            coordinate = above
        if not axis:  # written like a longer axis, so that a batch of one needs no program of its own
            return f"{coordinate} * {self.arguments.number(0)}"
        terms.append((coordinate, axis[0].stride))
        scaled = [term if step == 1 else f"{term} * {self.arguments.number(step)}" for term, step in terms if step]
        return " + ".join(scaled) or "0"

    def _row(self, place: Place) -> str:
        """The address without the last coordinate."""
        indices = [self._index(*pair) for pair in zip(self.coordinates, place.view.axes[:-1])]
        return self._let("int", " + ".join([self.arguments.offset(place), *indices]))

    def address(self, place: Place) -> str:
        return self._let("int", f"{self._row(place)} + {self._index(self.coordinates[-1], place.view.axes[-1])}")

    def _lane_addresses(self, place: Place) -> list[str]:
        row, last = self._row(place), self.coordinates[-1]
        steps = [f"min({lane}, lanes - 1)" if self.ragged else lane for lane in range(self.width)]
        addresses, first = [], len(self.arguments.numbers)
        for step in steps:
            del self.arguments.numbers[first:]  # the lanes share their numbers: a kernel may take only 1 KiB of them
            addresses.append(f"{row} + {self._index(f'({last} + {step})', place.view.axes[-1])}")
        return addresses

    def _element(self, storage: Storage, address: str) -> str:
        memory = self.arguments.memory(storage)
        if storage.image:
            address = self._let("int", address)
            return f"lane_of(read_imagef({memory}, NEAREST, {self._pixel(storage, address)}), {address} & 3)"
        return f"vload_half({address}, {memory})" if storage.dtype == np.float16 else f"{memory}[{address}]"

    def _pixel(self, storage: Storage, address: str) -> str:
        assert storage.image
        fields = (storage.image.column_shift, storage.image.row_shift, storage.image.columns)
        return f"pixel_at({address}, {', '.join(map(self.arguments.number, fields))})"

    def _is_aligned(self, place: Place) -> bool:
        return not self.overlaps and is_aligned(place.view, self.width)

    def _read(self, place: Place) -> str:
        storage, width = place.storage, self.width
        vector, stride = c_type(storage.dtype, width), lane_stride(place.view, width)
        if width == 1 or stride == 0:
            return f"({vector})({self._element(storage, self.address(place))})"
        aligned = self._is_aligned(place)
        if stride != 1 or (storage.image and not (aligned and width == 4)):
            return f"({vector})({', '.join(self._element(storage, at) for at in self._lane_addresses(place))})"
        memory, address = self.arguments.memory(storage), self.address(place)
        if storage.image:
            return f"read_imagef({memory}, NEAREST, {self._pixel(storage, address)})"
        whole = f"{_verb('READ', storage, aligned)}({c_type(storage.dtype)}, {width}, {memory} + {address})"
        if not self.ragged:
            return whole
        lanes = ", ".join(self._element(storage, f"{address} + min({lane}, lanes - 1)") for lane in range(width))
        return f"lanes >= {width} ? {whole} : ({vector})({lanes})"

    def write(self, node: Node, view: View, variable: str) -> None:
        place = self.placement.locate(node, view)
        storage, width = place.storage, self.width
        memory = self.arguments.memory(storage, writes=True)
        if storage.dtype == np.float16 and self.placement.target.storage_type(node) == np.float16:
            self.arguments.troubles.add("overflow")
            self.lines.append(f"if (overflows_float{suffix(width)}({variable})) REPORT(OVERFLOW);")
        if storage.image:
            assert width == 4 and is_aligned(place.view, 4), "an image takes whole pixels"
            self.lines.append(f"write_imagef({memory}, {self._pixel(storage, self.address(place))}, {variable});")
            return

        def put(address: str, lane: int) -> str:
            element = variable if width == 1 else f"{variable}.s{lane:x}"
            half = stored_type(storage) == "half"
            guard = f"if (lanes > {lane}) " if self.ragged else ""
            return guard + (
                f"vstore_half({element}, {address}, {memory});" if half else f"{memory}[{address}] = {element};"
            )

        if width == 1 or lane_stride(place.view, width) != 1:
            self.lines += [put(address, lane) for lane, address in enumerate(self._lane_addresses(place))]
            return
        address, verb = self.address(place), _verb("WRITE", storage, self._is_aligned(place))
        whole = f"{verb}({c_type(storage.dtype)}, {width}, {memory} + {address}, {variable});"
        if self.ragged:
            tail = " ".join(put(f"{address} + {lane}", lane) for lane in range(width - 1))
            whole = f"if (lanes >= {width}) {{ {whole} }} else {{ {tail} }}"
        self.lines.append(whole)


def _composed(outer: View, inner: View) -> View:
    view = compose(outer, inner)
    assert view, "kernels may permute and merge the axes of an operand, but not split them"
    return view


def _verb(action: str, storage: Storage, aligned: bool) -> str:
    return action + "_HALF" * (storage.dtype == np.float16) + "_ALIGNED" * aligned


def lane_stride(view: View, width: int) -> int | None:
    """The distance between the lanes of a vector, if it is even."""
    axis = view.axes[-1]
    if not axis:
        return 1
    return axis[-1].stride if len(axis) == 1 or always_divides(width, axis[-1].size) else None


def is_aligned(view: View, width: int) -> bool:
    """Whether the lanes of each vector are adjacent, and start at a multiple of their number."""
    outer = [digit for axis in (*view.axes[:-1], view.axes[-1][:-1]) for digit in axis]
    return lane_stride(view, width) == 1 and all(
        always_divides(width, step) for step in (view.offset, *(d.stride for d in outer))
    )
