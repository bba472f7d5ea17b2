"""Rewrites of the traced graph, for patterns that span several operators.

A rule looks at one node of the traced graph, and may give a tensor with the same elements to stand for it.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from .attention import fuse_attention
from .fusion import computed_nodes
from .lowbit import Dequantize
from .movement import concat, concat_axis
from .node import Elementwise, Node, origin
from .patterns import Current, inputs_of, number, operands, with_number
from .product import MatMul
from .reduction import Reduce, normalize
from .tensor import Tensor, apply, elementwise, full, whole
from .view import contiguous

Rule = Callable[[Node, Current], Tensor | None]


def optimise(outputs: Sequence[Tensor], attention: bool) -> list[Tensor]:
    """The same results in fewer or cheaper nodes. Fused attention pays only on some devices."""
    nodes = computed_nodes([x.node for x in outputs])
    rules: list[Rule] = [
        _fuse_normalisation,
        _erf_without_division,
        _SharedOperand(nodes),
        _GrowingConcat(),
        _RepeatedMask(),
    ]
    if attention:
        rules.append(fuse_attention)
    replaced: dict[Node, Tensor] = {}

    def current(x: Tensor) -> Tensor:
        return replaced[x.node].through(x.view) if x.node in replaced else x

    token = origin.set("")
    try:
        for node in nodes:
            origin.set(node.origin)
            result = next(filter(None, (rule(node, current) for rule in rules)), None)
            if result or any(x.node in replaced for x in node.inputs):
                replaced[node] = result or _rebuilt(node, [current(x) for x in inputs_of(node)])
        return [current(x) for x in outputs]
    finally:
        origin.reset(token)


def _rebuilt(node: Node, inputs: list[Tensor]) -> Tensor:
    if isinstance(node.primitive, Elementwise):
        return elementwise(node.primitive.function, *inputs, dtype=node.dtype)
    return apply(node.primitive, inputs, node.shape, node.dtype)


def _row_mean_of(x: Tensor) -> Tensor | None:
    """If `x` holds the mean of each row of some tensor, repeated along the row, that tensor."""
    total, count = with_number(x, "div") or (x, 0)
    if total.node.primitive != Reduce("sum") or total.node.shape[1] != 1 or count != x.shape[-1]:
        return None
    (rows,) = inputs_of(total.node)
    if rows.size != x.size or rows.shape[1] != count or total.view != contiguous((*x.shape[:-1], 1)).expand(x.shape):
        return None
    view = rows.view.reshape(x.shape)
    return view and Tensor(rows.node, view)


def _fuse_normalisation(node: Node, current: Current) -> Tensor | None:
    """x / sqrt(mean(x * x) + epsilon), where x may be y - mean(y), as exporters write LayerNorm and RMSNorm."""
    if not isinstance(node.primitive, Elementwise) or node.dtype.kind != "f" or not node.shape:
        return None
    # A norm for each head works on parts of the node's rows, along which its factor stays the same.
    runs = [
        digit.size for x in node.inputs if not x.node.is_constant for digit in x.view.axes[-1][-1:] if not digit.stride
    ]
    rows = whole(node).reshape(*node.shape[:-1], -1, runs[0]) if runs and runs[0] != node.shape[-1] else whole(node)
    x, factor = operands(rows, "div") or (None, None)
    if pair := operands(rows, "mul"):
        x, reciprocal = sorted(pair, key=lambda operand: -operand.node.size)
        one, factor = operands(reciprocal, "div") or (None, None)
        factor = factor if one and number(one) == 1 else None
    root = factor and operands(factor, "sqrt")
    shifted = root and with_number(root[0], "add")
    squares = shifted and _row_mean_of(shifted[0])
    if not (x and shifted and squares and operands(squares, "mul") == [x, x]):
        return None
    difference = operands(x, "sub")
    if difference and _row_mean_of(difference[1]) == difference[0]:
        return normalize(current(difference[0]), [-1], shifted[1])
    return normalize(current(x), [-1], shifted[1], centre=False)


def _erf_without_division(node: Node, current: Current) -> Tensor | None:
    """GELU divides by the root of 2, which costs as much as a quarter of the erf after it."""
    inner = operands(whole(node), "erf") if node.dtype == np.float32 else None
    x, divisor = (inner and with_number(inner[0], "div")) or (None, 0)
    return (current(x) * (1 / divisor)).map("erf") if x and 1 < divisor < 2 else None


class _SharedOperand:
    """Products of one tensor with several weights, such as query, key and value, become one, with their biases."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        readers: dict[Node, list[Node]] = defaultdict(list)
        for node in nodes:
            for x in node.inputs:
                readers[x.node].append(node)
        families: dict[object, list[tuple[Node, Node, Tensor | None]]] = defaultdict(list)
        for node in nodes:
            if isinstance(node.primitive, MatMul) and _can_join_weights(node):
                end, bias = self._biased(node, readers[node])
                if not _fuses_readers(end, readers):
                    families[inputs_of(node)[0], node.shape[:-1], _packing(node)].append((node, end, bias))
        self.families = {end: family for family in families.values() if len(family) > 1 for _, end, _ in family}
        self.parts: dict[Node, Tensor] = {}

    @staticmethod
    def _biased(product: Node, readers: list[Node]) -> tuple[Node, Tensor | None]:
        """The node that adds a constant bias to the product, with that bias. Or else the product itself."""
        pair = operands(whole(readers[0]), "add") if len(readers) == 1 else None
        for x, bias in (pair, pair[::-1]) if pair else ():
            by_column = not any(digit.stride for axis in bias.view.axes[:-1] for digit in axis)
            if x == whole(product) and bias.node.is_constant and by_column:
                return readers[0], bias[(0,) * (bias.ndim - 1)]
        return product, None

    def __call__(self, node: Node, current: Current) -> Tensor | None:
        if node in self.families and node not in self.parts:
            products, ends, biases = zip(*self.families[node])
            weights = _side_by_side([inputs_of(product)[1] for product in products])
            left, first = current(inputs_of(products[0])[0]), products[0]
            merged = apply(first.primitive, [left, weights], (*first.shape[:-1], weights.shape[-1]), first.dtype)
            if any(biases):
                merged += concat([bias or full(end.shape[-1:], 0, end.dtype) for end, bias in zip(ends, biases)], 0)
            for end, stop in zip(ends, accumulate(product.shape[-1] for product in products)):
                self.parts[end] = merged[..., stop - end.shape[-1] : stop]
        return self.parts.get(node)


def _can_join_weights(product: Node) -> bool:
    weights = inputs_of(product)[1]
    in_order = not _packing(product) or weights.permute(0, 2, 1) == whole(weights.node)[None]
    return weights.is_constant and in_order and product.shape[-1] % 16 == 0


def _packing(product: Node) -> Dequantize | None:
    primitive = product.inputs[1].node.primitive
    return primitive if isinstance(primitive, Dequantize) else None


def _side_by_side(weights: list[Tensor]) -> Tensor:
    first = weights[0].node
    if not isinstance(first.primitive, Dequantize):
        return concat(weights, -1)
    inputs = [concat(parts, 0) for parts in zip(*(inputs_of(each.node) for each in weights))]
    return apply(first.primitive, inputs, (inputs[0].shape[0], first.shape[1]), first.dtype).permute(1, 0)[None]


def _fuses_readers(node: Node, readers: dict[Node, list[Node]]) -> bool:
    """Whether the elementwise work on a product runs in its kernel. After a merged product, it would need its own.

    Attention absorbs a scaling, and work that mixes elements, like a rotary embedding, needs a kernel anyway.
    """
    work = [reader for reader in readers[node] if isinstance(reader.primitive, Elementwise)]
    if any(x.node is node and x.view != contiguous(node.shape) for reader in work for x in reader.inputs):
        return False
    return any(not with_number(whole(reader), "mul") or _is_worked_on(reader, readers) for reader in work)


def _is_worked_on(node: Node, readers: dict[Node, list[Node]]) -> bool:
    far = (far for near in readers[node] for far in (readers[near] if with_number(whole(near), "mul") else [near]))
    return any(isinstance(reader.primitive, Elementwise) for reader in far)


class _RepeatedMask:
    """Work on a mask, which exporters repeat in each layer, is done once. Other work is cheaper to fuse twice."""

    def __init__(self) -> None:
        self.first: dict[object, Node] = {}

    def __call__(self, node: Node, current: Current) -> Tensor | None:
        on_mask = all(x.node.is_constant or x.node.dtype.kind != "f" for x in node.inputs)
        if not on_mask or not isinstance(node.primitive, Elementwise):
            return None
        inputs = [(x.node.key if x.is_constant else x.node, x.view) for x in inputs_of(node)]
        first = self.first.setdefault((node.primitive, node.dtype, *inputs), node)
        return None if first is node else current(whole(first))


class _GrowingConcat:
    """A concatenation that begins with all the parts of an earlier one takes that one as a part.

    Each result then lies inside the next, and a network like DenseNet copies nothing.
    """

    def __init__(self) -> None:
        self.joined: dict[tuple[int, tuple[Tensor, ...]], Tensor] = {}

    def __call__(self, node: Node, current: Current) -> Tensor | None:
        axis = concat_axis(node)
        if axis is None:
            return None
        parts = tuple(inputs_of(node))
        self.joined[axis, parts] = whole(node)
        earlier = self.joined.get((axis, parts[:-1]))
        return concat([current(earlier), current(parts[-1])], axis) if earlier else None
