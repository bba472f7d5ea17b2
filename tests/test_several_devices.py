"""`map`, and batches that are shared among devices. Two queues on one device stand in for two devices."""

import itertools
import threading
from unittest.mock import patch

import numpy as np
import pyopencl as cl
import pytest
from models import assert_close, model, node, on_onnxruntime, random, single
from profiles import simulated
from random_graphs import RandomGraph
from test_session import DENSE, LOOKUP, TABLE, TWO, X, assert_dense

import mnn_cl
from mnn_cl import team
from mnn_cl.engine import Engine
from mnn_cl.executions.plan import Plan
from mnn_cl.formats import load
from mnn_cl.independence import row_axes

ITEMS = [random(4 + seed % 3, 8, seed=seed) for seed in range(40)]


def pair(source=DENSE):
    runtime = mnn_cl.Runtime()
    return mnn_cl.Session(source, [cl.CommandQueue(runtime.context, runtime.device.handle) for _ in range(2)])


def before_each_run(hook):
    """`hook` is told whether the device is the first one, and the feeds."""
    run, queues = Engine.run, []
    initialise = Engine.__init__

    def noted(engine, *arguments):
        initialise(engine, *arguments)
        queues.append(engine.runtime.queue)

    def hooked(engine, feeds):
        hook(queues.index(engine.runtime.queue) % 2 == 0, feeds)
        return run(engine, feeds)

    return patch.multiple(Engine, __init__=noted, run=hooked)


@pytest.mark.parametrize(
    "make", [pair, lambda: mnn_cl.Session(DENSE, "all"), lambda: mnn_cl.Session(DENSE, simulated("amd"))]
)
def test_map_keeps_order(make):
    with make() as session:
        for x, y in zip(ITEMS, session.map(ITEMS), strict=True):
            assert_dense(y, x)
        assert list(session.map([])) == []


@pytest.mark.parametrize(("operator", "takes_turns"), [("Relu", True), ("NonZero", False)])
def test_two_engines_take_turns_unless_a_run_waits_for_the_device(operator, takes_turns):
    source, feeds = single(operator, X)
    first = mnn_cl.Session(source, simulated("amd"))._engine
    second, launch, held = first.twin(), Plan.run, []
    first.run(feeds)
    with patch.object(Plan, "run", lambda *arguments: held.append(second._host_turn.locked()) or launch(*arguments)):
        first.run(feeds)
    assert set(held) == {takes_turns}


def test_two_engines_on_a_gpu_share_their_weights():
    first = mnn_cl.Session(DENSE, simulated("amd"))._engine
    second = first.twin()
    first.run({"x": X})
    weights = dict(first.planner.constants)
    assert_dense(second.run({"x": X})[0])
    assert dict(second.planner.constants) == weights and second.runtime.queue != first.runtime.queue


def test_items_may_be_dicts_or_tuples():
    named, placed = mnn_cl.Session(TWO).map([{"b": X, "a": 3 * X}, (3 * X, X)])
    assert isinstance(named, list) and isinstance(placed, tuple)
    np.testing.assert_array_equal([named, placed], [[3 * X + X, 3 * X - X]] * 2)


def test_an_endless_source_that_reuses_its_array_is_read_only_a_little_ahead():
    counter, frame = itertools.count(), np.empty_like(X)

    def camera():
        while True:
            frame[:] = X + next(counter)
            yield frame

    with pair() as session:
        for number, y in zip(range(50), session.map(camera())):
            np.testing.assert_allclose(y, session(X + number), rtol=1e-6)
    assert next(counter) <= 50 + 4 * team.AHEAD


def test_an_error_names_its_item_and_loses_no_other():
    items = [[0, 1], [0, 99], {"j": [0, 1]}, [2, 3]]
    with pair(LOOKUP) as session:
        results = session.map(items)
        np.testing.assert_array_equal(next(results), TABLE[:2])
        for message in ("item 1: .*out of range", "item 2: no input is called 'j'"):
            with pytest.raises(mnn_cl.InputError, match=message):
                next(results)
        np.testing.assert_array_equal(next(results), TABLE[2:4])
        kinds = [type(result) for result in session.map(items, return_errors=True)]
    assert kinds == [np.ndarray, mnn_cl.InputError, mnn_cl.InputError, np.ndarray]


def test_an_error_of_the_source_comes_after_the_results_before_it():
    results = pair().map(ITEMS[index] for index in (0, 1, 99))
    assert_dense(next(results), ITEMS[0]), assert_dense(next(results), ITEMS[1])
    with pytest.raises(IndexError):
        next(results)


def test_ctrl_c_loses_no_item():
    results = pair().map(ITEMS)
    with pytest.raises(KeyboardInterrupt), patch.object(team.Team, "result", side_effect=KeyboardInterrupt):
        next(results)
    for x, y in zip(ITEMS, results, strict=True):
        assert_dense(y, x)


def test_a_device_that_fails_is_dropped_and_its_work_redone():
    def hook(first, feeds):
        if first:
            raise mnn_cl.DeviceError("fell off the bus")

    with before_each_run(hook), pair() as session, pytest.warns(RuntimeWarning, match="fell off the bus") as warned:
        for x, y in zip(ITEMS, session.map(ITEMS), strict=True):
            assert_dense(y, x)
        assert_dense(session(X))
    assert len(warned) == 1


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_an_item_that_fails_everywhere_drops_no_device():
    def hook(first, feeds):
        if len(feeds["x"]) == 5:
            raise mnn_cl.DeviceError("a kernel does not build")

    with before_each_run(hook), pair() as session:
        results = list(session.map(ITEMS, return_errors=True))
    assert [isinstance(y, mnn_cl.DeviceError) for y in results] == [len(x) == 5 for x in ITEMS]


def test_a_stuck_device_holds_nothing_back():
    freed = threading.Event()
    with before_each_run(lambda first, feeds: first and freed.wait(120)), pair() as session:
        try:
            for x, y in zip(ITEMS, session.map(ITEMS), strict=True):
                assert_dense(y, x)
            assert_dense(session(X))
            assert not session._open().team._workers[0].warm
        finally:
            freed.set()


@pytest.mark.parametrize(("paces", "expected"), [((1, 3), {(True, 48), (False, 16)}), ((100, 1), {(False, 64)})])
def test_a_batch_is_shared_by_speed(paces, expected):
    seen, x = set(), random(64, 8)
    with before_each_run(lambda first, feeds: seen.add((first, len(feeds["x"])))), pair() as session:
        for worker, pace in zip(session._open().team._workers, paces):
            worker.paces.append(pace)
        with patch.object(team.Team, "_would_finish_first", return_value=False):
            assert_dense(session(x), x)
    assert seen == expected


def test_rows_that_affect_each_other_stay_together():
    source, x = model([node("Softmax", "x", "y", axis=0)], {"x": X}, shapes={"x": ["n", 8]}), random(64, 8)
    np.testing.assert_allclose(pair(source)(x).sum(0), 1, rtol=1e-5)


def axes_of(*nodes, piece=3, **constants):
    graph = load(model(nodes, {"x": X}, constants=constants, shapes={"x": ["n", 8]})).graph
    return row_axes(graph, {"x": (X.shape, X.dtype)}, {"x": ((piece, 8), X.dtype)})


COUNT = node("Shape", "x", "n", end=1)


@pytest.mark.parametrize("piece", [1, 3])
def test_rows_are_followed_through_views_and_shape_arithmetic(piece):
    nodes = [
        COUNT,
        node("Concat", "n rest", "shape", axis=0),
        node("Reshape", "x shape", "tokens"),
        node("ConstantOfShape", "shape", "zeros"),
        node("Concat", "zeros tokens", "longer", axis=1),
        node("Transpose", "longer", "keys", perm=[0, 2, 1]),
        node("MatMul", "longer keys", "scores"),
        node("Softmax", "scores", "weights"),
        node("Transpose", "weights", "y", perm=[1, 0, 2]),
    ]
    assert axes_of(*nodes, piece=piece, rest=[2, 4]) == [1]


@pytest.mark.parametrize(
    "nodes",
    [
        [node("ReduceMean", "x zero", "mean"), node("Sub", "x mean", "y")],
        [node("Transpose", "x", "t"), node("MatMul", "x t", "y")],
        [node("Transpose", "x", "t"), node("Shape", "x", "shape"), node("Reshape", "t shape", "y")],
        [node("Concat", "x x", "y", axis=0)],
        [node("Tile", "x twice", "y")],
        [node("CumSum", "x zero", "y")],
        [node("LayerNormalization", "x one", "y", axis=0)],
        [node("Slice", "x back far zero back", "y")],
        [node("Pad", "x shift", "y")],
        [COUNT, node("Cast", "n", "count", to=1), node("Div", "x count", "y")],
        [COUNT, node("Range", "zero n step", "i"), node("Gather", "table i", "rows"), node("Add", "x rows", "y")],
        [node("NonZero", "x", "y")],
    ],
    ids=lambda nodes: "-".join(each.op_type for each in nodes),
)
@pytest.mark.parametrize("piece", [1, 3])
def test_mixing_rows_is_noticed(nodes, piece):
    integers = {"zero": [0], "step": [1], "back": [-1], "far": [-99], "twice": [2, 1], "shift": [1, 0, -1, 0]}
    constants = integers | {"one": np.ones(8, np.float32), "table": TABLE}
    source = model(nodes, {"x": X}, constants=constants)
    mnn_cl.ops.tracer.trace(load(source).graph, {"x": mnn_cl.geometry.constant(X)})  # so it is valid
    assert axes_of(*nodes, piece=piece, **constants) is None


def test_random_graphs_that_may_be_split_give_the_same_in_pieces():
    split = 0
    for seed in range(150):
        graph = RandomGraph(seed, 600)
        source, feeds = graph.model(graph.outputs)
        name, x = "given0", graph.feeds["given0"]
        whole = {key: (value.shape, value.dtype) for key, value in feeds.items()}
        if name not in feeds or len(x) < 2:
            continue
        if axes := row_axes(load(source).graph, whole, whole | {name: (x[:1].shape, x.dtype)}):
            source.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
            rows = [on_onnxruntime(source, feeds | {name: row[None]}) for row in x]
            joined = [np.concatenate(parts, axis) for parts, axis in zip(zip(*rows), axes)]
            assert_close(joined, [graph.values[output] for output in graph.outputs])
            split += 1
    assert split >= 5
