"""Random valid graphs, made of the patterns that views, fusion, layouts and the memory plan must get right.

A graph grows a node at a time, and onnxruntime runs each node as it is added. That gives the expected values, and the
shapes for the next step. Each node also runs on values that were rounded to half precision all the way: a step that
magnifies this error is taken back, so one tolerance serves every graph.
"""

from contextlib import suppress
from math import prod
from random import Random

import numpy as np
from models import model, node, on_onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

SIZES = (1, 2, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 16, 17, 24, 32, 33, 64, 70)
UNARY = ("Relu", "Sigmoid", "Tanh", "Abs", "Neg", "Erf", "HardSwish", "LeakyRelu", "Softplus", "Gelu", "Elu", "Sin")
STEPS = []


class Rejected(Exception):
    """The step does not suit the tensor that it was given."""


def require(condition):
    if not condition:
        raise Rejected


class RandomGraph:
    def __init__(self, seed, max_elements=8000):
        self.random, self.generator, self.max_elements = Random(seed), np.random.default_rng(seed), max_elements
        self.nodes, self.feeds, self.constants, self.values, self._rounded = [], {}, {}, {}, {}
        rank = self.random.choice((1, 2, 3, 3, 4, 4, 4, 4, 4, 5))
        batch = [self.random.choice((1, 1, 2, 3))] if rank > 2 else []
        while prod(shape := batch + self.sizes(rank - len(batch))) > max_elements / 2:
            pass
        self.results = [self.operand(*shape, constant=False)]
        steps = self.random.randint(2, 9)
        while len(self.results) <= steps:
            before = len(self.nodes)
            try:
                x = self.results[-1] if self.chance(0.8) else self.random.choice(self.results)
                self.results.append(self.random.choice(STEPS)(self, x))
            except Rejected:
                del self.nodes[before:]
        read = {name for each in self.nodes for name in each.input}
        self.outputs = [name for name in dict.fromkeys(self.results[1:]) if name not in read or self.chance(0.1)]

    def resized(self, outputs, count):
        """Feeds with other sizes along one axis of the first input, and their results, if the graph allows any."""
        (source, feeds), x = self.model(outputs, open_sizes=True), self.feeds["given0"]
        # onnxruntime lets an empty tensor into a Concat whatever its shape, so each tensor is looked at.
        everything, _ = self.model([name for each in source.graph.node for name in each.output], open_sizes=True)
        for axis in self.random.sample(range(x.ndim), x.ndim):
            more = self.random.choices((1, 2, 3, 4, 8, 16), k=count)
            shapes = [(*x.shape[:axis], x.shape[axis] + extra, *x.shape[axis + 1 :]) for extra in more]
            variants = [feeds | {"given0": self.generator.standard_normal(shape, np.float32)} for shape in shapes]
            with suppress(Fail, InvalidArgument, RuntimeException):
                if all(y.size for each in variants for y in on_onnxruntime(everything, each)):
                    return [(each, on_onnxruntime(source, each)) for each in variants]
        return []

    def model(self, outputs, open_sizes=False):
        """The part that these outputs need, and its feeds."""
        needed, nodes = set(outputs), []
        for each in reversed(self.nodes):
            if needed & set(each.output):
                needed.update(each.input)
                nodes.insert(0, each)
        feeds, constants = ({n: x for n, x in named.items() if n in needed} for named in (self.feeds, self.constants))
        shapes = {"given0": [None] * self.feeds["given0"].ndim} if open_sizes else None
        return model(nodes, feeds, outputs, constants, shapes), feeds

    def chance(self, odds):
        return self.random.random() < odds

    def sizes(self, count):
        return self.random.choices(SIZES, k=count)

    def integers(self, low, high, count):
        return [self.random.randint(low, high) for _ in range(count)]

    def shape(self, x):
        return self.values[x].shape

    def axis(self, x):
        require(self.shape(x))
        return self.random.randrange(len(self.shape(x)))

    def given(self, value, constant=True):
        """The name of a new weight or input."""
        name, value = f"given{len(self.values)}", np.asarray(value)
        require(value.size <= 8 * self.max_elements)
        (self.constants if constant else self.feeds)[name] = self.values[name] = value
        self._rounded[name] = _as_half(value)
        return name

    def operand(self, *shape, scale=1.0, constant=None):
        require(prod(shape) <= 8 * self.max_elements)
        value = np.asarray(scale * self.generator.standard_normal(shape), np.float32)
        return self.given(value, self.chance(0.8) if constant is None else constant)

    def partner(self, x):
        """Something that broadcasts with `x`: an earlier result if there is one."""
        shape = self.shape(x)
        earlier = [
            y for y in self.results if y != x and all(a in (1, b) for a, b in zip(self.shape(y)[::-1], shape[::-1]))
        ]
        if earlier and self.chance(0.7):
            return self.random.choice(earlier)
        return self.operand(*[self.random.choice((1, size)) for size in shape][self.random.randint(0, 1) :])

    def add(self, op_type, *inputs, outputs=1, **attributes):
        """The names of the results. Inputs that are not names become constants."""
        inputs = [x if isinstance(x, str) else self.given(x) for x in inputs]
        names = [f"{op_type.lower()}{len(self.values) + index}" for index in range(outputs)]
        added = node(op_type, inputs, names, **attributes)
        exact, rounded = ({name: known[name] for name in inputs if name} for known in (self.values, self._rounded))
        alone, results = model([added], exact), None
        with suppress(Fail, InvalidArgument, RuntimeException):
            results = list(zip(names, on_onnxruntime(alone, exact), on_onnxruntime(alone, rounded)))
        require(results)
        for name, value, rough in results:
            require(0 < value.size <= self.max_elements)
            largest = np.abs(value).max()
            require(value.dtype.kind != "f" or (0.05 < largest < 500 and np.abs(rough - value).max() < 3e-3 * largest))
            self.values[name], self._rounded[name] = value, _as_half(rough)
        self.nodes.append(added)
        return names[0] if outputs == 1 else names


def _as_half(value):
    return value.astype(np.float16).astype(np.float32) if value.dtype == np.float32 else value


def step(weight):
    def register(function):
        STEPS.extend([function] * weight)
        return function

    return register


@step(4)
def unary(g, x):
    return g.add(g.random.choice(UNARY), x)


@step(5)
def binary(g, x):
    operands = [x, g.partner(x)]
    g.random.shuffle(operands)
    return g.add(g.random.choice(("Add", "Add", "Mul", "Sub", "Max", "Min")), *operands)


@step(1)
def gate(g, x):
    return g.add("Mul", x, g.add("Sigmoid", x))


@step(1)
def select(g, x):
    shape = [g.random.choice((1, size)) for size in g.shape(x)]
    mask = g.given(g.generator.random(shape) < 0.5, constant=g.chance(0.3))
    return g.add("Where", mask, x, g.partner(x)) if g.chance(0.6) else g.add("Mul", x, g.add("Cast", mask, to=1))


@step(3)
def transpose(g, x):
    rank = len(g.shape(x))
    require(rank > 1)
    return g.add("Transpose", x, perm=g.random.sample(range(rank), rank))


@step(3)
def reshape(g, x):
    """Merges and splits axes, or deals the factors anew."""
    shape = list(g.shape(x))
    if g.chance(0.25):
        shape = [prod(shape)]
    for _ in range(g.random.randint(1, 3)):
        at = g.random.randrange(len(shape) or 1)
        size = prod(shape[at : at + 1])
        if len(shape) > 4 or (len(shape) > 1 and g.chance(0.4)):
            shape[at : at + 2] = [prod(shape[at : at + 2])]
        else:
            factor = g.random.choice([factor for factor in range(1, size + 1) if size % factor == 0])
            shape[at : at + 1] = [factor, size // factor]
    return g.add("Reshape", x, [-1, *shape[1:]])


@step(2)
def cut(g, x):
    axis = g.axis(x)
    size, stride = g.shape(x)[axis], g.random.choice((1, 1, 1, 2, 3, -1, -2))
    low, high = g.random.randint(0, size // 2), g.random.randint(size // 2, size)
    start, end = (low, high) if stride > 0 else (high, low - size - 1)
    return g.add("Slice", x, [start], [end], [axis], [stride])


@step(1)
def split(g, x):
    axis = g.axis(x)
    size = g.shape(x)[axis]
    first = g.random.choice((size // 2, g.random.randint(0, size)))
    a, b = g.add("Split", x, [first, size - first], axis=axis, outputs=2)
    if 2 * first == size and g.chance(0.5):
        return g.add("Mul", a, unary(g, b))
    return g.add("Concat", unary(g, b), a, axis=axis)


@step(4)
def concat(g, x):
    axis = 1 if len(g.shape(x)) == 4 and g.chance(0.6) else g.axis(x)
    rest = np.delete(g.shape(x), axis).tolist()
    fitting = [
        y for y in g.results if len(g.shape(y)) == len(rest) + 1 and np.delete(g.shape(y), axis).tolist() == rest
    ]
    fitting += [unary(g, x), g.operand(*rest[:axis], g.random.randint(1, 8), *rest[axis:])]
    parts = [x, *g.random.choices(fitting, k=g.random.randint(1, 2))]
    g.random.shuffle(parts)
    return g.add("Concat", *parts, axis=axis)


@step(1)
def repeat(g, x):
    if g.chance(0.5):
        return g.add("Tile", x, np.array(g.random.choices((1, 1, 2, 3), k=len(g.shape(x))), np.int64))
    return g.add("Expand", x, [g.random.randint(1, 2), *(size if size > 1 else 3 for size in g.shape(x))][-5:])


@step(1)
def pad(g, x):
    axes = sorted({g.axis(x), g.axis(x)})
    mode = g.random.choice(("constant", "constant", "edge", "reflect"))
    pads = g.integers(-(mode == "constant"), 2, 2 * len(axes))
    require(all(g.shape(x)[axis] > 2 for axis in axes))
    return g.add("Pad", x, pads, np.float32(g.random.choice((0, 1.5))), axes, mode=mode)


@step(1)
def gather(g, x):
    axis = g.axis(x)
    size = g.shape(x)[axis]
    indices = g.generator.integers(-size, size, g.integers(1, 5, g.random.randint(0, 2)))
    return g.add("Gather", x, g.given(indices, constant=g.chance(0.5)), axis=axis)


@step(1)
def index_each_element(g, x):
    axis, shape = g.axis(x), g.shape(x)
    indices = g.given(g.generator.integers(0, shape[axis], shape), constant=g.chance(0.5))
    if g.chance(0.5):
        return g.add("GatherElements", x, indices, axis=axis)
    return g.add(
        "ScatterElements", x, indices, g.operand(*shape), axis=axis, reduction=g.random.choice(("none", "add"))
    )


@step(1)
def rearrange(g, x):
    require(len(g.shape(x)) == 4)
    if g.chance(0.3):
        return g.add("SpaceToDepth", x, blocksize=2)
    if g.chance(0.5):
        return g.add("DepthToSpace", x, blocksize=2, mode=g.random.choice(("DCR", "CRD")))
    n, channels, *space = g.shape(x)
    grouped = g.add("Reshape", x, [n, 2, channels // 2, *space])
    return g.add("Reshape", g.add("Transpose", grouped, perm=[0, 2, 1, 3, 4]), [n, channels, *space])


@step(1)
def resize(g, x):
    require(len(g.shape(x)) == 4)
    scales = np.array([1, 1, *g.random.choices((1, 2, 2, 3), k=2)], np.float32)
    return g.add("Resize", x, "", scales, mode=g.random.choice(("nearest", "linear")))


def _window(g, x):
    """Half of the windows are those of real networks."""
    rank = len(g.shape(x)) - 2
    require(rank in (1, 2, 3))
    if g.chance(0.6):
        size, stride = g.random.choice(((1, 1), (1, 1), (3, 1), (3, 1), (3, 1), (3, 2), (5, 1), (2, 2), (1, 2)))
        return {"kernel_shape": [size] * rank, "strides": [stride] * rank, "pads": [(size - 1) // 2] * 2 * rank}
    kernel = g.integers(1, 4, rank)
    pads = [g.random.randrange(size) for size in 2 * kernel]
    window = {"kernel_shape": kernel, "strides": g.integers(1, 3, rank), "pads": pads}
    return window | ({"dilations": g.integers(1, 2, rank)} if g.chance(0.3) else {})


@step(9)
def convolve(g, x):
    window = _window(g, x)
    channels, kernel = g.shape(x)[1], window["kernel_shape"]
    groups = g.random.choice((1, 1, 1, channels, g.random.choice([n for n in range(1, 9) if channels % n == 0])))
    filters = g.random.choice((1, 1, 2)) if groups == channels > 1 else max(g.sizes(1)[0] // groups, 1)
    transposed = g.chance(0.25)
    shape = (channels, filters) if transposed else (groups * filters, channels // groups)
    weights = g.operand(*shape, *kernel, scale=(channels // groups * prod(kernel)) ** -0.5)
    bias = [g.operand(groups * filters)] if g.chance(0.7) else []
    return g.add("ConvTranspose" if transposed else "Conv", x, weights, *bias, group=groups, **window)


@step(1)
def convolve_widely(g, x):
    """With channels and pixels enough for Winograd's method."""
    require(len(g.shape(x)) == 4)
    _, channels, height, width = g.shape(x)
    wide, filters = g.random.choices((32, 33, 36), k=2)
    more = [max(g.random.randint(13, 14) - size, 0) for size in (height, width)]
    y = g.add("Conv", x, g.operand(wide, channels, 1, 1, scale=channels**-0.5), pads=[0, 0, *more])
    return g.add(
        "Conv", y, g.operand(filters, wide, 3, 3, scale=0.06), g.operand(filters), pads=g.random.choices((1, 1, 2), k=4)
    )


@step(1)
def grow(g, x):
    """Each concatenation begins with the parts of the one before, as in DenseNet."""
    axis, parts = g.axis(x), [x, unary(g, x)]
    for _ in range(g.random.randint(1, 2)):
        joined = g.add("Concat", *parts, axis=axis)
        parts.append(unary(g, g.add("Slice", joined, [1], [g.random.randint(2, 9)], [axis])))
    return g.add("Concat", *parts, axis=axis)


@step(1)
def multiply_by_codes(g, x):
    require(g.shape(x))
    depth, (columns,), block = g.shape(x)[-1], g.sizes(1), g.random.choice((16, 32, 64))
    blocks, bits = -(-depth // block), g.random.choice((4, 8))
    codes = g.generator.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8)
    scales = g.operand(columns * blocks, scale=depth**-0.5 * 3 / 2**bits, constant=True)
    return g.add(
        "MatMulNBits", x, codes, scales, K=depth, N=columns, bits=bits, block_size=block, domain="com.microsoft"
    )


@step(2)
def residual(g, x):
    require(len(g.shape(x)) == 4)
    channels, inner = g.shape(x)[1], g.sizes(1)[0]
    y = unary(g, g.add("Conv", x, g.operand(inner, channels, 3, 3, scale=(9 * channels) ** -0.5), pads=[1] * 4))
    if g.chance(0.5):
        squeezed = g.add("Conv", g.add("GlobalAveragePool", y), g.operand(inner, inner, 1, 1), g.operand(inner))
        y = g.add("Mul", y, g.add("Sigmoid", squeezed))
    return g.add("Add", x, g.add("Conv", y, g.operand(channels, inner, 1, 1, scale=inner**-0.5)))


@step(3)
def pool(g, x):
    window = _window(g, x)
    if g.chance(0.2):
        return g.add(g.random.choice(("GlobalAveragePool", "GlobalMaxPool")), x)
    spans = [(size - 1) * gap + 1 for size, gap in zip(window["kernel_shape"], window.get("dilations", (1, 1, 1)))]
    require(all(span <= size for span, size in zip(spans, g.shape(x)[2:])))
    if g.chance(0.5):
        return g.add("MaxPool", x, **window)
    return g.add("AveragePool", x, count_include_pad=g.random.randint(0, 1), **window)


@step(4)
def multiply(g, x):
    shape, (columns,) = g.shape(x), g.sizes(1)
    require(shape)
    if len(shape) == 2 and g.chance(0.5):
        flipped = g.random.randint(0, 1)
        weights = g.operand(columns, shape[1 - flipped], scale=shape[1 - flipped] ** -0.5)
        return g.add("Gemm", x, weights, g.operand(columns), transA=flipped, transB=1, alpha=0.5)
    batch = [g.random.choice((1, size)) for size in shape[:-2]] if g.chance(0.4) else []
    if len(shape) > 1 and g.chance(0.25):
        return g.add("MatMul", g.operand(*batch, columns, shape[-2], scale=shape[-2] ** -0.5), x)
    return g.add("MatMul", x, g.operand(*batch, shape[-1], columns, scale=shape[-1] ** -0.5))


@step(2)
def reduce(g, x):
    op_type = g.random.choice(("ReduceSum", "ReduceMean", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"))
    return g.add(op_type, x, sorted({g.axis(x), g.axis(x)}), keepdims=int(g.chance(0.7)))


@step(1)
def softmax(g, x):
    return g.add(g.random.choice(("Softmax", "Softmax", "LogSoftmax")), x, axis=g.axis(x))


@step(1)
def accumulate(g, x):
    return g.add("CumSum", x, g.axis(x), reverse=g.random.randint(0, 1))


@step(3)
def normalize(g, x):
    shape = g.shape(x)
    require(len(shape) > 1)
    kind = g.random.choice(("layer", "layer", "spelled out", "batch", "batch", "instance"))
    if kind == "layer":
        axis = g.random.choice((-1, -1, g.axis(x)))
        require(prod(shape[axis:]) > 2)
        return g.add("LayerNormalization", x, g.operand(*shape[axis:]), g.operand(*shape[axis:]), axis=axis)
    if kind == "spelled out":
        centred = g.add("Sub", x, g.add("ReduceMean", x, [-1])) if g.chance(0.5) else x
        variance = g.add("ReduceMean", g.add("Pow", centred, np.float32(2)), [-1])
        return g.add("Div", centred, g.add("Sqrt", g.add("Add", variance, np.float32(1e-3))))
    scale, shift, mean = (g.operand(shape[1], constant=True) for _ in range(3))
    if kind == "instance":
        require(prod(shape[2:]) > 2)
        return g.add("InstanceNormalization", x, scale, shift)
    return g.add("BatchNormalization", x, scale, shift, mean, g.generator.uniform(0.5, 2, shape[1]).astype(np.float32))


@step(3)
def attend(g, x):
    """Attention as exporters spell it, over itself or over other tokens, with or without a mask."""
    require(len(g.shape(x)) >= 2)
    x = (
        x
        if len(g.shape(x)) == 3
        else g.add("Reshape", x, [g.shape(x)[0] if len(g.shape(x)) > 2 else 1, -1, g.shape(x)[-1]])
    )
    batch, tokens, features = g.shape(x)
    heads, size = g.random.randint(1, 3), g.random.choice((3, 4, 8, 16, 32, 64))
    other = x if g.chance(0.7) else g.operand(batch, *g.sizes(1), features, constant=False)

    def project(source, order):
        projected = g.add("MatMul", source, g.operand(features, heads * size, scale=features**-0.5, constant=True))
        return g.add("Transpose", g.add("Reshape", projected, [0, -1, heads, size]), perm=order)

    scores = g.add("MatMul", project(x, [0, 2, 1, 3]), project(other, [0, 2, 3, 1]))
    scores = g.add(g.random.choice(("Mul", "Div")), scores, np.float32(g.random.choice((0.5, 2))))
    if g.chance(0.6):
        shape = (*g.random.choice(((batch, 1, 1), (tokens,), (batch, heads, tokens))), g.shape(other)[1])
        keep = g.given(g.generator.random(shape) < 0.8, constant=g.chance(0.3))
        hidden, zero = np.float32(-30), np.float32(0)
        additive = g.chance(0.7)
        scores = (
            g.add("Add", scores, g.add("Where", keep, zero, hidden))
            if additive
            else g.add("Where", keep, scores, hidden)
        )
    mixed = g.add("MatMul", g.add("Softmax", scores, axis=-1), project(other, [0, 2, 1, 3]))
    return g.add("Reshape", g.add("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1])
