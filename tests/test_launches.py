"""Patterns that real networks are full of give the right result in few launches."""

import numpy as np
import pytest
from models import assert_close, model, node, on_device, on_host, on_onnxruntime, random

import mnn_cl

IMAGE = random(2, 8, 9, 12)
POINTWISE = node("Conv", "x mix", "mixed")
"""Its result lies channels last, as in the middle of a network."""


def launches(nodes, x, **constants):
    """The names of the kernels, after checking what they give."""
    constants = {"mix": random(x.shape[1], x.shape[1], 1, 1, seed=9), **constants}
    source, feeds = model(nodes, {"x": x}, constants=constants), {"x": x}
    session, expected = mnn_cl.Session(source, precision="fp32", storage="buffer"), on_onnxruntime(source, feeds)
    assert_close(on_host(source, feeds), expected)
    assert_close(on_device(source, feeds, precision="fp32"), expected)  # in images, if the device prefers them
    assert_close(session.run(None, feeds), expected)
    return [row.kernel for row in session.profile(feeds).kernels]


def test_group_norm_reads_its_input_twice():
    nodes = [
        POINTWISE,
        node("Reshape", "mixed grouped", "groups"),
        node("InstanceNormalization", "groups ones zeros", "normal"),
        node("Reshape", "normal shape", "y"),
    ]
    x, scales = random(2, 12, 31, 37), {"ones": np.ones(4, np.float32), "zeros": np.zeros(4, np.float32)}
    assert launches(nodes, x, grouped=[2, 4, -1], shape=x.shape, **scales).count("moments") == 2


@pytest.mark.parametrize("shape", [(2, 5, 7, 9), (1, 8, 40, 41)])
def test_instance_norm_does_not_cancel(shape):
    x = random(*shape) + 300
    x[:, :, 0, 0] = 0
    ones = np.ones(shape[1], np.float32)
    nodes = [node("Transpose", "x", "first", perm=[0, 3, 1, 2]), node("InstanceNormalization", "first s s", "y")]
    source = model(nodes, feeds := {"x": x.transpose(0, 2, 3, 1).copy()}, constants={"s": ones})
    wide = x.astype(np.float64)
    expected = (wide - wide.mean((2, 3), keepdims=True)) / np.sqrt(wide.var((2, 3), keepdims=True) + 1e-5) + 1
    assert_close(mnn_cl.Session(source, precision="fp32").run(None, feeds), [expected.astype(np.float32)], 1e-5)


@pytest.mark.parametrize("operator", ["LayerNormalization", "SimplifiedLayerNormalization"])
def test_very_long_rows_are_normalised(operator):
    x = random(2, 3, 70001) + 1
    assert len(launches([node(operator, "x scale", "y")], x, scale=random(70001))) == 3


@pytest.mark.parametrize(
    "window",
    [
        node("Conv", "padded w", "y", strides=[2, 2], pads=[1, 0, 0, 1]),
        node("AveragePool", "padded", "y", kernel_shape=[3, 2]),
    ],
    ids=["conv", "pool"],
)
def test_windows_absorb_zero_padding(window):
    nodes = [POINTWISE, node("Pad", "mixed pads", "padded"), window]
    kernels = launches(nodes, IMAGE, pads=[0, 0, 2, 1, 0, 0, 0, 3], w=random(5, 8, 3, 3))
    assert len(kernels) <= 3


@pytest.mark.parametrize(("pads", "value"), [([0, 0, 1, 1, 0, 0, 1, 1], 2), ([1, 0, -1, 1, 0, 0, 2, 0], 0)])
def test_other_padding_stays(pads, value):
    nodes = [node("Pad", "x pads value", "padded"), node("Conv", "padded w", "y")]
    assert len(launches(nodes, IMAGE, pads=pads, value=np.float32(value), w=random(5, 8, 3, 3))) > 1


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_padding_a_picture_with_itself_takes_one_launch(mode):
    nodes = [node("Relu", "x", "positive"), node("Pad", "positive pads", "y", mode=mode)]
    assert launches(nodes, IMAGE, pads=[0, 0, 2, 1, 0, 0, 0, 3]) == ["resample"]


def test_parts_that_are_joined_again_are_not_copied():
    nodes = [
        POINTWISE,
        node("Split", "mixed", "a b", axis=1, num_outputs=2),
        node("Conv", "b inner", "c"),
        node("Concat", "a b c", "joined", axis=1),
        node("Conv", "joined outer", "y"),
    ]
    assert len(launches(nodes, IMAGE, inner=random(4, 4, 1, 1), outer=random(6, 12, 1, 1))) <= 4


def test_rotary_embeddings_follow_one_product():
    nodes = []
    for name in "qk":
        nodes += [
            node("MatMul", f"x w{name}", name),
            node("Split", name, f"{name}1 {name}2", axis=-1, num_outputs=2),
            node("Neg", f"{name}2", f"-{name}2"),
            node("Concat", f"-{name}2 {name}1", f"{name}_rotated", axis=-1),
            node("Mul", f"{name} cos", f"{name}_cos"),
            node("Mul", f"{name}_rotated sin", f"{name}_sin"),
            node("Add", f"{name}_cos {name}_sin", f"{name}_placed"),
        ]
    nodes.append(node("Concat", "q_placed k_placed", "y", axis=0))
    weights = {"wq": random(12, 16), "wk": random(12, 16, seed=1), "cos": random(9, 16), "sin": random(9, 16, seed=1)}
    assert len(launches(nodes, IMAGE, **weights)) == 3


def test_products_join_whether_or_not_they_have_a_bias():
    nodes = [
        node("MatMul", "x wq", "unbiased"),
        node("Add", "unbiased bias", "q"),
        node("MatMul", "x wk", "k"),
        node("Transpose", "k", "turned", perm=[0, 1, 3, 2]),
        node("MatMul", "q turned", "y"),
    ]
    assert len(launches(nodes, IMAGE, wq=random(12, 16), wk=random(12, 16, seed=1), bias=random(16))) == 2


def test_a_mask_becomes_a_bias_once():
    nodes, last = [node("Less", "x zero", "mask")], "w"
    for layer in "ab":
        nodes += [
            node("Where", "mask zero one", f"bias_{layer}"),
            node("MatMul", f"{last} bias_{layer}", f"wide_{layer}"),
            node("MatMul", f"wide_{layer} turn", last := layer),
        ]
    kernels = launches(nodes, IMAGE, w=random(3, 9), turn=random(12, 9), zero=np.float32(0), one=np.float32(1))
    assert kernels.count("elementwise") == 1


def test_a_norm_for_each_head_is_recognised():
    nodes = [
        node("MatMul", "x w", "joined"),
        node("Reshape", "joined shape", "heads"),
        node("Mul", "heads heads", "squares"),
        node("ReduceMean", "squares last", "mean"),
        node("Add", "mean epsilon", "shifted"),
        node("Sqrt", "shifted", "root"),
        node("Div", "heads root", "y"),
    ]
    kernels = launches(nodes, IMAGE, w=random(12, 24), shape=[2, 8, 9, 3, 8], last=[-1], epsilon=np.float32(0.1))
    assert kernels[1:] == ["normalize_rows"]


@pytest.mark.parametrize(("dilations", "kernel"), [([12, 12], "matmul"), ([9, 4], "conv")])
def test_taps_that_meet_only_padding_are_left_out(dilations, kernel):
    nodes = [POINTWISE, node("Conv", "mixed w", "y", dilations=dilations, pads=dilations * 2)]
    assert launches(nodes, IMAGE, w=random(5, 8, 3, 3))[1].startswith(kernel)


def test_a_volume_takes_one_convolution():
    nodes = [node("Conv", "x w", "y", pads=[2, 1, 0, 1, 0, 1], strides=[2, 1, 1], dilations=[2, 1, 2])]
    kernels = launches(nodes, random(2, 4, 8, 5, 7), w=random(6, 4, 3, 2, 2))
    assert sum(name.startswith("conv") for name in kernels) == 1


@pytest.mark.parametrize(
    ("weights", "attributes"),
    [
        ((12, 2, 3, 3), {"group": 4, "pads": [1, 1, 1, 1]}),
        ((48, 2, 2, 3), {"group": 4, "strides": [2, 1]}),
        ((3, 8, 3, 3), {"pads": [1, 1, 1, 1]}),
        ((1, 8, 2, 5), {"pads": [0, 4, 1, 3], "strides": [1, 2], "dilations": [2, 1]}),
    ],
)
def test_convolutions_with_few_filters(weights, attributes):
    nodes = [POINTWISE, node("Conv", "mixed w b", "y", **attributes)]
    assert len(launches(nodes, IMAGE, w=random(*weights), b=random(weights[0]))) <= 3


@pytest.mark.parametrize(
    ("kernel", "stride", "pads"), [(2, 2, [0, 0, 0, 0]), (4, 2, [1, 1, 1, 1]), (2, 3, [0, 1, 1, 0])]
)
def test_a_deconvolution_with_few_filters_is_one_convolution(kernel, stride, pads):
    nodes = [POINTWISE, node("ConvTranspose", "mixed w b", "y", strides=[stride, stride], pads=pads)]
    kernels = launches(nodes, IMAGE, w=random(8, 2, kernel, kernel), b=random(2))
    assert not any(name.startswith("deconv") for name in kernels)


@pytest.mark.parametrize("channels", [9, 17, 31, 58])
def test_a_last_vector_that_overlaps_counts_nothing_twice(channels):
    nodes = [
        POINTWISE,
        node("Conv", "mixed depthwise", "spread", group=channels, pads=[1, 1, 1, 1]),
        node("Add", "spread mixed", "sum"),
        node("Softmax", "sum", "shares", axis=1),
        node("ReduceSum", "sum one", "total"),
        node("Mul", "shares total", "y"),
    ]
    launches(nodes, random(2, channels, 5, 7) / 4, depthwise=random(channels, 1, 3, 3), one=[1])
