"""What ONNX's node tests leave out: older opsets, awkward sizes, large weights and refusals."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import assert_close, check, model, node, on_device, on_host, random, single
from onnx import TensorProto, helper

from mnn_cl.errors import ModelError, UnsupportedOperator

X, IMAGE = random(3, 4, 5), random(2, 6, 5, 7)


def case(op_type, *inputs, **attributes):
    return pytest.param(*single(op_type, *inputs, **attributes), id=op_type)


@pytest.mark.parametrize(
    ("source", "feeds"),
    [
        case("Clip", X, min=0.0, max=0.5, opset=7),
        case("Slice", X, starts=[1, -3], ends=[9, -1], axes=[0, 2], opset=9),
        case("Slice", X, [-9, 9], [-99, -99], [1, 2], [-1, -2]),
        case("Pad", X, pads=[0, 1, -2, 0, -1, 2], value=1.5, opset=7),
        case("Pad", X, [0, 3, -1, 2, 0, 2], mode="reflect"),
        case("Pad", X, [7, 0, 1, 0, 9, 0], mode="edge"),
        case("Split", X, split=[1, 0, 4], axis=-1, outputs=3, opset=11),
        case("Squeeze", X[:1, :, :1], axes=[-1], opset=11),
        case("Unsqueeze", X, axes=[4, 0], opset=7),
        case("ReduceSum", X, axes=[0, 2], keepdims=0, opset=11),
        case("ReduceMean", random(3, 7, dtype=np.int32), axes=[1], opset=13),
        case("Softmax", X, opset=11),
        case("LogSoftmax", X, axis=0, opset=7),
        case("Hardmax", X, opset=11),
        case("Dropout", X, ratio=0.3, opset=7),
        case("BatchNormalization", X, *(np.abs(random(4, 5, seed=seed)) for seed in range(4)), spatial=0, opset=7),
        case("GroupNormalization", IMAGE, random(3), random(3, seed=1), num_groups=3, opset=18),
        case("SimplifiedLayerNormalization", X, random(5), epsilon=1e-3),
        case("LRN", IMAGE, size=5, alpha=0.3),
        case("Concat", X, X[:, :0], X, axis=1),
        case("MatMul", X[..., :0], random(0, 3)),
        case("Conv", IMAGE[:0], random(4, 6, 3, 3)),
        case("Tile", X, [2, 0, 3]),
        case("Mod", np.array([2**62 + 5, -(2**62) - 5]), np.array([-(2**60) - 7, 2**60 + 7]), fmod=0),
        case("Range", np.int64(2**60), np.int64(2**60 - 1024), np.int64(-301)),
        case("Range", np.float32(3), np.float32(1), np.float32(1)),
        *(case("Pow", np.abs(X), np.float32([[[[power]]]]), constants=[1]) for power in (-1, -0.5, 0, 0.5, 1, 3, 1.7)),
        case("MaxPool", IMAGE.round(), kernel_shape=[3, 2], pads=[1, 1, 0, 1], strides=[2, 1], outputs=2),
        case("MaxPool", IMAGE.round(), kernel_shape=[2, 2], dilations=[2, 1], storage_order=1, outputs=2),
    ],
)
def test_against_onnxruntime(source, feeds):
    check(source, feeds, on_host, tolerance=1e-5)


def test_a_range_counts_in_integers():
    """Against Python, since onnxruntime may count in doubles, where these ends are equal."""
    ends = 2**60, 2**60 - 10, -3
    assert on_host(*single("Range", *map(np.int64, ends)))[0].tolist() == list(range(*ends))


@settings(max_examples=150)
@given(st.data())
def test_einsum_matches_numpy(data):
    sizes = {label: data.draw(st.integers(1, 4)) for label in "abcB"}
    terms = data.draw(st.lists(st.text("abcB", max_size=3), min_size=1, max_size=4))
    batches = [data.draw(st.sampled_from([(), (3,), (1,), (2, 1), (2, 3)])) for _ in terms]
    operands = [random(*batch, *map(sizes.get, term), seed=i) for i, (batch, term) in enumerate(zip(batches, terms))]
    equation = ",".join(f"...{term}" for term in terms)
    if data.draw(st.booleans()):
        order = data.draw(st.permutations(sorted(set("".join(terms)))))
        equation += f" -> {''.join(order[: data.draw(st.integers(0, 4))])}..."
    expected = np.einsum(equation, *(x.astype(np.float64) for x in operands))
    (ours,) = on_host(*single("Einsum", *(x.astype(np.float64) for x in operands), equation=equation))
    assert_close([ours], [np.asarray(expected)], 1e-10)


def test_integer_products_stay_exact_beyond_float32():
    a, b = 255 - random(3, 1100, dtype=np.uint8) // 50, 255 - random(1100, 5, dtype=np.uint8) // 50
    expected = a.astype(np.int32) @ b.astype(np.int32)
    assert expected.min() > 2**25
    assert_close(on_device(*single("MatMulInteger", a, b, constants=[1])), [expected])


@pytest.mark.parametrize("group", [1, 2])
def test_integer_convolutions_stay_exact_beyond_float32(group):
    x, weights = (255 - random(*shape, dtype=np.uint8) // 50 for shape in [(1, 140, 4, 5), (4, 140 // group, 3, 3)])
    check(*single("ConvInteger", x, weights, np.uint8(1), np.uint8(2), constants=[1, 2, 3], group=group), on_host)


@pytest.mark.parametrize("code", [TensorProto.INT8, TensorProto.UINT8, TensorProto.INT4, TensorProto.UINT4])
@pytest.mark.parametrize(
    ("shape", "scales", "attributes"),
    [
        ((70, 90), (), {}),
        ((70, 90), (90,), {"axis": 1}),
        ((70, 90), (5, 90), {"axis": 0, "block_size": 16}),
        ((70, 90), (70, 3), {"axis": -1, "block_size": 32}),
        ((30, 17, 3, 3), (30,), {"axis": 0}),
        ((30, 17, 9), (30, 5, 9), {"axis": 1, "block_size": 4}),
    ],
)
def test_dequantised_weights(code, shape, scales, attributes):
    def codes(name, shape):
        values = random(*shape, dtype=np.int8 if code in (TensorProto.INT8, TensorProto.INT4) else np.uint8)
        narrow = code in (TensorProto.INT4, TensorProto.UINT4)
        return helper.make_tensor(name, code, shape, values.reshape(-1) // (16 if narrow else 1))

    source = model(
        [node("DequantizeLinear", "w scale zero", "y", **attributes)], {}, constants={"scale": random(*scales)}
    )
    source.graph.initializer.extend([codes("w", shape), codes("zero", scales)])
    check(source, {}, on_host, tolerance=1e-6)


@pytest.mark.parametrize("code", [TensorProto.BFLOAT16, TensorProto.FLOAT8E4M3FN, TensorProto.FLOAT8E5M2])
def test_narrow_weights_can_be_cast_but_not_computed_with(code):
    weights = helper.make_tensor("w", code, [5], [0.5, -1.5, 2, 0, 12])
    source = model([node("Cast", "w", "wide", to=TensorProto.FLOAT), node("Mul", "x wide", "y")], {"x": X})
    source.graph.initializer.append(weights)
    check(source, {"x": X}, on_host)
    source.graph.node.insert(0, node("Neg", "w", "unused"))
    with pytest.raises(UnsupportedOperator, match=r"Neg.*type (bfloat16|float8)"):
        on_host(source, {"x": X})


def test_dropout_in_training_mode():
    x = random(100, 100)
    y, kept = on_device(*single("Dropout", x, np.float32(0.2), np.array(True), constants=[1, 2], outputs=2, seed=1))
    assert abs(kept.mean() - 0.8) < 0.02
    assert_close([y], [x * kept / np.float32(0.8)])


def test_a_spelled_out_log_sum_exp_does_not_overflow():
    x = random(3, 4, 5) * 200
    nodes = [node("Exp", "x", "e"), node("ReduceSum", "e axes", "s", keepdims=0), node("Log", "s", "y")]
    expected = np.logaddexp.reduce(x, 1)
    assert_close(on_device(model(nodes, {"x": x}, constants={"axes": [1]}), {"x": x}), [expected])


@pytest.mark.parametrize(
    ("built", "error", "message"),
    [
        (single("Cast", X, to=TensorProto.STRING), UnsupportedOperator, "Cast.*type string"),
        (single("Add", X, X, broadcast=1, opset=6), UnsupportedOperator, "Add.*attribute broadcast"),
        (single("QuantizeLinear", X, np.float32(1), output_dtype=TensorProto.INT4), UnsupportedOperator, "int4"),
        (single("Add", X, IMAGE), ModelError, r"Add\(float32\[3, 4, 5\], float32\[2, 6, 5, 7\]\).*broadcast"),
        (single("Conv", IMAGE, random(4, 5, 3, 3)), ModelError, "weights .* do not fit"),
        (single("MaxPool", IMAGE, kernel_shape=[2, 2], strides=[0, 1]), ModelError, "MaxPool"),
        (single("MaxPool", IMAGE, kernel_shape=[2**30, 2**30], auto_pad="SAME_UPPER"), ModelError, "limit"),
        (single("Reshape", X, [7, -1]), ModelError, "cannot reshape"),
        (single("Split", X, [1, 1], outputs=2), ModelError, "cannot split"),
        (single("Range", np.int64(0), np.int64(2**50), np.int64(1)), ModelError, "limit"),
        (single("Einsum", X, X, equation="abc,bac->a"), ModelError, "stands for sizes"),
    ],
)
def test_errors_name_the_node_and_the_cause(built, error, message):
    with pytest.raises(error, match=message):
        on_host(*built)
