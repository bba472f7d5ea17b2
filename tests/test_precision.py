"""Half precision saves memory, and never changes an answer by more than its rounding."""

from dataclasses import replace

import numpy as np
import pytest
from models import assert_close, model, node, on_onnxruntime, random
from profiles import PROFILES, simulated

import mnn_cl
from mnn_cl.reports import HEAD_BYTES

IDENTITY = np.eye(32, dtype=np.float32)


def between_products(*nodes, **constants):
    """`nodes` turn "a" into "b". Products before and after make both of these tensors that are stored."""
    layers = [node("MatMul", "x identity", "a"), *nodes, node("MatMul", "b identity", "y")]
    constants = {name: np.asarray(value, np.float32) for name, value in constants.items()}
    return lambda x: model(layers, {"x": x}, constants={"identity": IDENTITY, **constants})


def check_half(build, x, tolerance=2e-3, **options):
    source = build(x)
    session = mnn_cl.Session(source, precision="fp16", **options)
    expected = on_onnxruntime(source, {"x": x})
    assert np.isfinite(expected[0]).all()
    for _ in range(2):
        assert_close([session(x)], expected, tolerance)
    return session


def widened(session):
    return session._engine.planner.target.wide


def test_a_pooled_sum_beyond_the_range_of_half():
    session = check_half(
        between_products(node("GlobalAveragePool", "a", "m"), node("Add", "a m", "b")), random(1, 2, 90, 32) + 400
    )
    assert not widened(session)


def test_a_stored_sum_that_overflows():
    build = between_products(
        node("Add", "a a", "twice"), node("MatMul", "twice identity", "c"), node("Mul", "c tiny", "b"), tiny=1e-3
    )
    assert widened(check_half(build, np.abs(random(20, 32)) * 1e3 + 4e4))


def test_an_overflow_in_a_part_of_a_concatenation():
    build = between_products(node("MatMul", "a grow", "c"), node("Concat", "c x", "b", axis=0), grow=IDENTITY * 6e4)
    assert widened(check_half(build, random(20, 32)))


def test_an_overflow_that_a_sigmoid_would_hide():
    build = between_products(node("MatMul", "a shrink", "c"), node("Sigmoid", "c", "b"), shrink=IDENTITY / 512 / 512)
    check_half(build, random(20, 32) * 1e5)


def test_a_variance_beyond_the_range_of_half():
    session = check_half(
        between_products(node("LayerNormalization", "a one", "b"), one=np.ones(32)), random(20, 32) * 3e3
    )
    assert not widened(session)


def test_a_mask_made_from_a_huge_constant_needs_no_second_run():
    made = [node("Relu", "x", "hidden"), node("Mul", "hidden lowest", "mask"), node("Add", "a mask", "c")]
    x = random(20, 32).clip(-1, 1)
    build = between_products(*made, node("Softmax", "c", "d"), node("Mul", "d d", "b"), lowest=np.finfo(np.float32).min)
    assert not widened(check_half(build, x))


def test_a_tiny_epsilon():
    x = random(20, 32)
    x[::2] = 3
    check_half(between_products(node("LayerNormalization", "a one", "b", epsilon=1e-12), one=np.ones(32)), x)


@pytest.mark.parametrize("penalty", [-1e9, np.finfo(np.float32).min, -np.inf])
def test_a_masked_softmax(penalty):
    mask = np.where(random(20, 32, seed=1) > 0, 0, penalty)
    mask[0] = penalty if np.isfinite(penalty) and penalty < -1e30 else 0  # a row with nothing to attend to
    check_half(between_products(node("Add", "a mask", "c"), node("Softmax", "c", "b"), mask=mask), random(20, 32))


@pytest.mark.parametrize("scale", [1e6, 1e-7])
def test_weights_outside_the_range_of_half(scale):
    build = between_products(
        node("MatMul", "a w", "c"), node("Mul", "c back", "b"), w=random(32, 32) * scale, back=1 / scale
    )
    check_half(build, random(20, 32))


def test_finish_reports_an_overflow_on_the_device_and_the_next_run_is_right():
    x = random(20, 32) * 1e5
    session = mnn_cl.Session(between_products(node("Relu", "a", "b"))(x), precision="fp16")
    session(session.to_device(x))
    with pytest.raises(mnn_cl.DeviceError, match="overflowed in half precision"):
        session.finish()
    assert_close([session(x)], [np.maximum(x, 0)], 2e-3)


def test_a_model_saved_in_float16_takes_half_storage_unless_told_otherwise():
    x, weights = random(64, 32).astype(np.float16), random(32, 32).astype(np.float16)
    layers = [node("MatMul", "x w", "a"), node("MatMul", "a w", "y")]
    sessions = [
        mnn_cl.Session(model(layers, {"x": x}, constants={"w": weights}), precision=each) for each in (None, "fp32")
    ]
    expected = (x.astype(np.float32) @ weights @ weights).astype(np.float16)
    for session in sessions:
        assert_close([session(x)], [expected], 2e-3)
    half, single = (session.profile({"x": x}) for session in sessions)
    assert 2 * half.weight_bytes == single.weight_bytes
    assert 2 * (half.activation_bytes - HEAD_BYTES) == single.activation_bytes - HEAD_BYTES


@pytest.mark.parametrize("storage", ["buffer", "image"])
def test_winograd_keeps_float_between_its_steps(storage):
    x = random(2, 64, 38, 37)
    layers = [node("Conv", "x w", "a", pads=[1] * 4), node("Relu", "a", "b"), node("Conv", "b w", "y")]
    source = model(layers, {"x": x}, constants={"w": random(64, 64, 3, 3) / 24})
    session = check_half(lambda _: source, x, device=simulated("apple"), storage=storage, portable=True)
    assert "winograd_input" in [row.kernel for row in session.profile({"x": x}).kernels]


def test_winograd_weights_keep_their_digits_when_channels_and_filters_differ_in_size():
    sizes = np.float32(10) ** np.linspace(-3, 1, 64, dtype=np.float32)[:, None, None]
    x, weights = random(2, 64, 38, 37) / sizes, random(64, 64, 3, 3) * sizes * sizes[::-1, None]
    weights[3] = weights[:, 5] = 0
    layers = [node("Conv", "x w", "a"), node("Mul", "a evenly", "y")]
    source = model(layers, {"x": x}, constants={"w": weights, "evenly": 1 / sizes[::-1]})
    session = check_half(lambda _: source, x, 1e-3, device=simulated("apple"), portable=True)
    assert "winograd_input" in [row.kernel for row in session.profile({"x": x}).kernels]


@pytest.fixture(params=["intel", "mali"])
def half_device(request):
    """Intel's CPU runtime has half arithmetic. As a GPU, it takes the local-memory or the register core."""
    having = [device for device in mnn_cl.devices() if device.capabilities.half_arithmetic]
    if not having:
        pytest.skip("needs a device with cl_khr_fp16")
    return replace(having[0], capabilities=replace(having[0].capabilities, **PROFILES[request.param]))


def test_half_arithmetic_stays_accurate_over_a_long_depth(half_device):
    x, constants = np.abs(random(2, 601, 29, 37)), {"w": np.abs(random(21, 601, 3, 3)) / 99}
    source = model([node("Conv", "x w", "y", strides=[1, 2])], {"x": x}, constants=constants)
    session = check_half(lambda _: source, x, 1e-3, device=half_device, storage="buffer")
    assert any(row.kernel.endswith("half") for row in session.profile({"x": x}).kernels)
    assert not widened(session)


def test_half_products_that_overflow_and_then_cancel(half_device):
    weights = np.repeat(random(16, 256, dtype=np.int8), 2, axis=0) * np.tile(np.float32([[8], [-8]]), (16, 1))
    weights[0] += 1
    x = np.repeat(random(2000, 16, dtype=np.int8), 2, axis=1) * np.float32(8)
    source = model([node("MatMul", "x w", "y")], {"x": x}, constants={"w": weights})
    assert widened(check_half(lambda _: source, x, device=half_device))


@pytest.mark.parametrize("storage", ["buffer", "image"])
def test_softmax_of_very_low_scores_ignores_the_padding(storage):
    nodes = [node("Conv", "x w", "scores"), node("Softmax", "scores", "y", axis=1)]
    feeds = {"x": np.abs(random(1, 8, 6, 5)) + 1}
    source = model(nodes, feeds, constants={"w": random(5, 8, 1, 1) / 10 - 13})
    assert_close(mnn_cl.Session(source, storage=storage).run(None, feeds), on_onnxruntime(source, feeds), 1e-3)
