"""One plan serves many shapes, and gives the right result for each."""

import operator
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import assert_close, model, node, on_onnxruntime, random
from profiles import simulated

import mnn_cl
from mnn_cl import stages
from mnn_cl.geometry.symbolic import Tape, resolved

OPERATIONS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, min, max]
SIZES = st.lists(st.integers(1, 40), min_size=2, max_size=2)


def calculated(steps, sizes):
    values = [*sizes, 1, 2, 3, 8]
    for function, left, right in steps:
        a, b = values[left % len(values)], values[right % len(values)]
        values.append(function(a, b) if b != 0 else -a)
    return tuple(values)


@settings(max_examples=400)
@given(st.lists(st.tuples(st.sampled_from(OPERATIONS), st.integers(0, 20), st.integers(0, 20)), max_size=9), SIZES)
def test_a_replay_gives_what_plain_integers_give(steps, first):
    tape = Tape(first)
    with tape.recording():
        traced = calculated(steps, [tape.input(0), tape.input(1, 4)])
    assert tape.replay(first) == tape.values
    for sizes in np.ndindex(24, 24):
        if (slots := tape.replay(sizes)) is not None:
            assert resolved(traced, slots) == calculated(steps, sizes)


def integers(**named):
    return {name: np.array(value, np.int64) for name, value in named.items()}


def decoder():
    """One attention layer with a growing cache, its positions and causal mask made from shapes."""
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape zero", "length"),
        node("Sub", "length one", "past"),
        node("Range", "zero length one", "positions"),
        node("Gather", "table positions", "placed"),
        node("Add", "x placed", "keys"),
        node("Unsqueeze", "past axis", "start"),
        node("Unsqueeze", "length axis", "stop"),
        node("Slice", "keys start stop axis", "last"),
        node("Concat", "keys last", "grown", axis=0),
        node("Transpose", "keys", "turned"),
        node("MatMul", "keys turned", "scores"),
        node("Unsqueeze", "positions trailing", "rows"),
        node("Less", "rows positions", "future"),
        node("Where", "future lowest scores", "masked"),
        node("Softmax", "masked", "weights"),
        node("MatMul", "weights keys", "y"),
    ]
    constants = integers(zero=0, one=1, axis=[0], trailing=[1]) | {
        "table": random(200, 16),
        "lowest": np.float32(-1e30),
    }
    return model(nodes, {"x": random(3, 16)}, ["y", "grown", "shape"], constants, {"x": ["length", 16]})


def segmenter():
    nodes = [
        node("Conv", "x first", "a", pads=[1] * 4, strides=[2, 2]),
        node("Conv", "a each", "b", pads=[1] * 4, group=32),
        node("GlobalAveragePool", "b", "mean"),
        node("Mul", "b mean", "c"),
        node("Conv", "c second", "d", pads=[1] * 4),
        node("Resize", ["d", "", "twice"], "e", mode="nearest"),
        node("MaxPool", "e", "f", kernel_shape=[2, 2], strides=[2, 2]),
        node("Concat", "f a", "g", axis=1),
        node("ConvTranspose", "g up", "y", strides=[2, 2]),
    ]
    weights = {"first": (32, 3, 3, 3), "each": (32, 1, 3, 3), "second": (32, 32, 3, 3), "up": (64, 2, 2, 2)}
    constants = {name: random(*shape) for name, shape in weights.items()} | {"twice": np.float32([1, 1, 2, 2])}
    return model(nodes, {"x": random(1, 3, 8, 8)}, None, constants, {"x": [1, 3, "height", "width"]})


@pytest.mark.parametrize(
    ("build", "shapes"),
    [
        (decoder, [(length, 16) for length in (*range(20, 60), 1, 2, 199)]),
        (segmenter, [(1, 3, 40 + step * 7 % 13, 41 + step * 5 % 17) for step in range(40)]),
    ],
)
def test_most_new_shapes_need_no_trace(build, shapes):
    source = build()
    session = mnn_cl.Session(source, storage="buffer")
    with patch.object(stages, "_trace", wraps=stages._trace) as traces:
        for shape in shapes:
            feeds = {"x": random(*shape) / 2}
            assert_close(session.run(None, feeds), on_onnxruntime(source, feeds))
    assert traces.call_count <= len(shapes) // 3


def test_sorting_rows_of_changing_length_on_a_gpu():
    source = model([node("TopK", "x k", "y at")], {"x": random(2, 9)}, None, integers(k=[3]), {"x": [2, "length"]})
    session = mnn_cl.Session(source, simulated("apple"))
    for length in (20, 23, 27, 33):
        feeds = {"x": random(2, length)}
        assert_close(session.run(None, feeds), on_onnxruntime(source, feeds))


def test_a_size_that_breaks_the_model_is_still_refused():
    session = mnn_cl.Session(decoder())
    for length in (150, 160, 170):
        session(random(length, 16))
    with pytest.raises(mnn_cl.Error, match="placed"):
        session(random(201, 16))


def test_a_shape_that_keeps_coming_gets_a_plan_of_its_own():
    session = mnn_cl.Session(decoder(), storage="buffer")
    session(random(20, 16))
    with patch.object(stages, "_trace", wraps=stages._trace) as traces:
        results = [session(random(24, 16))[0] for _ in range(2 * stages.RUNS_TO_EARN_A_PLAN)]
    assert traces.call_count == 2
    assert_close(results[-1:], results[:1], 1e-6)


def test_a_growing_array_leaves_little_memory_behind():
    session = mnn_cl.Session(model([node("Relu", "x", "y")], {"x": random(3)}, shapes={"x": ["length"]}))
    for length in range(64_000, 128_000, 500):
        session(random(length))
    assert session.runtime.arrays.managed_bytes < 6 * 2 * random(length).nbytes


@pytest.mark.parametrize("columns", [16, 50, 64, 65, 200, 257])
def test_a_prompt_and_its_steps_meet_ragged_weights(columns):
    weights = random(24, columns)
    source = model([node("MatMul", "x w", "y")], {"x": random(5, 24)}, None, {"w": weights}, {"x": ["rows", 24]})
    session = mnn_cl.Session(source)
    for rows in (5, 1, 2):
        x = random(rows, 24, seed=rows)
        assert_close([session(x)], [x @ weights])
