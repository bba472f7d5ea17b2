import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import assert_close, check, on_device, on_host, random, single
from onnx.reference import ReferenceEvaluator

import mnn_cl

shapes = st.lists(st.integers(1, 5), min_size=1, max_size=4)
reductions = st.sampled_from(["none", "add", "mul", "max", "min"])
dtypes = st.sampled_from([np.float32, np.float64, np.int64, np.int32, np.int8])


def positions(size, *shape):
    return np.random.default_rng(shape).integers(-np.array(size), size, shape)


@settings(max_examples=100)
@given(shapes, st.data(), reductions, dtypes)
def test_elements(shape, data, reduction, dtype):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    covered = [data.draw(st.integers(1, size)) for size in shape]
    covered[axis] = data.draw(st.integers(1, 9))
    x, indices, updates = random(*shape, dtype=dtype), positions(shape[axis], *covered), random(*covered, dtype=dtype)
    check(*single("GatherElements", x, indices, axis=axis), on_host)
    check(*single("ScatterElements", x, indices, updates, axis=axis, reduction=reduction), on_host)


@settings(max_examples=100)
@given(shapes, st.data(), st.integers(0, 7), reductions, dtypes)
def test_tuples(shape, data, count, reduction, dtype):
    depth = data.draw(st.integers(1, len(shape)))
    x, indices = random(*shape, dtype=dtype), positions(shape[:depth], 2, count, depth)
    updates = random(2, count, *shape[depth:], dtype=dtype)
    check(*single("GatherND", x, indices), on_host)
    check(*single("GatherND", np.stack([x, -x]), indices, batch_dims=1), on_host)
    check(*single("ScatterND", x, indices, updates, reduction=reduction), on_host)


@pytest.mark.parametrize(
    ("reduction", "dtype"),
    [("none", np.int8), ("add", np.float32), ("min", np.float32), ("mul", np.int32), ("add", np.int64)],
)
def test_many_updates_of_few_places_on_the_device(reduction, dtype):
    count = 50 if dtype == np.int64 else 20011
    updates = random(count, 3, dtype=dtype)
    updates = updates | 1 if reduction == "mul" else updates
    check(*single("ScatterElements", random(7, 3, dtype=dtype), positions(7, count, 3), updates, reduction=reduction))


@pytest.mark.parametrize("op_type", ["GatherND", "ScatterND"])
def test_an_index_that_leaves_one_axis_is_reported(op_type):
    inputs = [random(4, 3), np.array([[0, 3], [1, 1]]), *[random(2)] * (op_type == "ScatterND")]
    with pytest.raises(mnn_cl.Error, match="index"):
        on_device(*single(op_type, *inputs))


@settings(max_examples=50)
@given(st.lists(st.tuples(*[st.integers(1, 3)] * 3, st.integers(0, 2), st.integers(7, 9)), min_size=1, max_size=3))
def test_col2im(axes):
    block, strides, dilations, pads, image = map(np.array, zip(*axes))
    blocks = ((image + 2 * pads - dilations * (block - 1) - 1) // strides + 1).prod()
    attributes = {"strides": strides, "dilations": dilations, "pads": [*pads, *pads]}
    model, feeds = single("Col2Im", random(2, 2 * block.prod(), blocks), image, block, **attributes)
    assert_close(on_host(model, feeds), ReferenceEvaluator(model).run(None, feeds))


@pytest.mark.parametrize("time_axis", [0, 1])
def test_reverse_sequence(time_axis):
    attributes = {"time_axis": time_axis, "batch_axis": 1 - time_axis}
    check(*single("ReverseSequence", random(4, 4, 3), np.array([4, 0, 1, 3]), **attributes), on_host)


def test_max_unpool():
    indices = np.random.default_rng(0).permutation(2 * 3 * 4 * 6)[:36].reshape(2, 3, 2, 3)
    check(*single("MaxUnpool", random(2, 3, 2, 3), indices, kernel_shape=[2, 2], strides=[2, 2]), on_host)


@pytest.mark.parametrize(("mode", "starts"), [("linear", [0, 4]), ("circular", [5, 13])])
def test_tensor_scatter(mode, starts):
    model, feeds = single(
        "TensorScatter", random(2, 3, 7, 4), random(2, 3, 3, 4), np.array(starts), mode=mode, opset=24
    )
    assert_close(on_host(model, feeds), ReferenceEvaluator(model).run(None, feeds))


@pytest.mark.parametrize("reduction", ["add", "max", "none"])
def test_many_updates_of_few_places(reduction):
    indices = random(30_001, 2, dtype=np.int64) % 6 - 3
    check(*single("ScatterElements", random(3, 2), indices, random(30_001, 2), reduction=reduction))


@pytest.mark.parametrize("columns", [2, 4, 7])
def test_each_element_follows_its_own_index_with_images(columns):
    check(*single("GatherElements", random(6, columns), positions(6, 5, columns)), storage="image")
