import numpy as np
import profiles
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import assert_close, check, on_device, on_host, random, single

import mnn_cl

shapes = st.lists(st.integers(1, 5), min_size=1, max_size=4)


def boxes(*shape):
    centres, extents = 10 * random(*shape, 2), 2 * random(*shape, 2, seed=1)
    return np.concatenate([centres - extents, centres + extents], -1)


@settings(max_examples=60)
@given(shapes, st.data(), st.booleans(), st.booleans())
def test_along_any_axis(shape, data, first, second):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    x, k = random(*shape).round(), np.array([data.draw(st.integers(0, shape[axis]))])
    check(*single("TopK", x, k, outputs=2, axis=axis, largest=first), on_host)
    check(*single("CumSum", x, np.array(axis), exclusive=first, reverse=second), on_host)
    check(*single("NonZero", x), on_host)
    check(*single("Compress", x, random(shape[axis], dtype=bool), axis=axis), on_host)
    check(*single("Unique", x, outputs=4, sorted=first, axis=axis if second else None), on_host)


@pytest.mark.parametrize(("length", "k"), [(1, 1), (37, 37), (5003, 7), (5003, 5003), (70001, 300)])
def test_top_k_on_the_device(length, k):
    check(*single("TopK", random(3, length).round(2), np.array([k]), constants=[1], outputs=2))


@pytest.mark.parametrize(("shape", "k"), [((1, 600_011), 70), ((300, 2003), 5)])
@pytest.mark.parametrize("largest", [0, 1])
def test_a_few_of_many_keep_ties_and_nan_in_order(shape, k, largest):
    x = random(*shape).round(1)
    x[0, 100:900], x[-1, -2:], x[1:2, 40:] = np.nan, [-9, 9], np.nan
    x[1:2, :40], x[1:2, 1500] = np.where(np.arange(40) % 20, np.nan, 1), np.inf
    expected = np.argsort(np.nan_to_num(x, nan=99, posinf=98) * (-1) ** largest, kind="stable")[:, :k]
    _, order = on_device(*single("TopK", x, np.array([k]), constants=[1], outputs=2, largest=largest))
    np.testing.assert_array_equal(order, expected)


def test_top_k_of_int64_keeps_its_range():
    x = random(2, 999, dtype=np.int64) * 2**56 + random(2, 999, dtype=np.int64, seed=1)
    check(*single("TopK", x, np.array([500]), constants=[1], outputs=2, largest=0))


def test_nan_is_the_largest_and_zeros_are_equal():
    x = np.float32([[0, -np.nan, -np.inf, -0.0, np.inf, np.nan, 0]] * 3)
    _, order = on_device(*single("TopK", x, np.array([7]), constants=[1], outputs=2))
    assert order.tolist() == [[1, 5, 4, 0, 3, 6, 2]] * 3


@pytest.mark.parametrize(("shape", "axis"), [((3, 77), 1), ((2, 9, 21), 1), ((100003,), 0)])
def test_cumsum_on_the_device(shape, axis):
    check(*single("CumSum", random(*shape, dtype=np.int32), np.array(axis), constants=[1]))


def test_cumprod_on_the_device():
    x = 1 + random(2, 300) / 10
    assert_close(on_device(*single("CumProd", x, np.array(1), constants=[1], opset=26)), [x.cumprod(1)])


@pytest.mark.parametrize("least", [-9, 1, 9])
def test_nonzero_on_the_device(least):
    check(*single("NonZero", random(5, 211) > least))


def test_counts_that_change_with_the_data_need_few_plans():
    source, _ = single("NonZero", x := random(7, 100))
    session = mnn_cl.Session(source, storage="buffer")
    for count in range(65, 129):
        mask = (x <= np.sort(x, None)[count - 1]).astype(np.float32)
        np.testing.assert_array_equal(session(mask), np.nonzero(mask))
        if count == 70:
            made = session.runtime.kernels_made
    assert session.runtime.kernels_made == made


@pytest.mark.parametrize("run", [on_host, on_device])
@pytest.mark.parametrize(("limit", "least", "centred"), [(2**62, None, 0), (20, 0.5, 0), (999, -1, 1), (5, 9, 0)])
def test_non_max_suppression(run, limit, least, centred):
    corners = np.abs(boxes(2, 700)) if centred else boxes(2, 700)
    thresholds = np.float32([0.2]), None if least is None else np.float32([least])
    inputs = corners, random(2, 3, 700).round(2), np.array([limit]), *thresholds
    check(*single("NonMaxSuppression", *inputs, constants=[2, 3, 4], center_point_box=centred), run)


@pytest.mark.parametrize("size", [1, 2, 3, 9])
def test_det(size):
    x = random(2, 3, size, size)
    x[0, 0, :, 0] = x[0, 1, 0, 0] = 0
    check(*single("Det", x), on_host)


@pytest.mark.parametrize(
    "case",
    [
        single("CumSum", random(3, 301, dtype=np.int32), np.array(1), constants=[1]),
        single("TopK", random(2, 601).round(1), np.array([300]), constants=[1], outputs=2),
        single("NonMaxSuppression", boxes(1, 90), random(1, 2, 90), [70], np.float32([0.1]), constants=[2, 3]),
        single("NonMaxSuppression", boxes(2, 2100), random(2, 2, 2100), [400], *np.float32([[0.2], [-1]])),
        single("ScatterElements", random(5, 3), random(99, 3, dtype=np.int32) % 9 - 4, random(99, 3), reduction="add"),
    ],
    ids=["scan", "sort", "suppress", "suppress in rounds", "scatter"],
)
def test_work_items_that_cooperate_as_on_a_gpu(case):
    with profiles.default_device("tiny"):
        check(*case)


def test_the_top_of_many_floats_is_exact_in_half_precision():
    x = np.random.default_rng(0).random((16, 50_257), np.float32)
    check(*single("TopK", x, [5], constants=[1], outputs=2), tolerance=0, precision="fp16")
