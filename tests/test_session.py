"""The Session's interface, and how it stands up to bad input, threads, forks, Ctrl-C and a full device."""

import _thread
import copy
import multiprocessing
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest
from models import model, node, random, single
from profiles import simulated

import mnn_cl
from mnn_cl import reports
from mnn_cl.executions.plan import Plan

WEIGHTS, TABLE = random(8, 8), random(10, 8)
X = random(6, 8)
DENSE = model(
    [node("MatMul", "x w", "p"), node("Relu", "p", "y")], {"x": X}, constants={"w": WEIGHTS}, shapes={"x": ["n", 8]}
)
LOOKUP = model([node("Gather", "table i", "y")], {"i": np.zeros(3, np.int32)}, None, {"table": TABLE}, {"i": ["n"]})
TWO = model([node("Add", "a b", "sum"), node("Sub", "a b", "difference")], {"a": X, "b": X}, ["sum", "difference"])


def assert_dense(y, x=X):
    np.testing.assert_allclose(y, np.maximum(x @ WEIGHTS, 0), atol=1e-4)


@pytest.fixture
def dense():
    with mnn_cl.Session(DENSE) as session:
        yield session


def test_calls_and_runs():
    session, b = mnn_cl.Session(TWO), random(6, 8, seed=1)
    for outputs in (session(X, b), session(X, b=b), session(b=b, a=X), session.run(None, {"b": b, "a": X})):
        np.testing.assert_array_equal(outputs, [X + b, X - b])
    np.testing.assert_array_equal(session.run(["difference"], {"a": X, "b": b}), [X - b])
    assert [port.name for port in session.get_outputs()] == ["sum", "difference"]


def test_inputs_are_described_as_in_onnxruntime(dense):
    assert [(port.name, port.type, port.shape) for port in dense.get_inputs()] == [("x", "tensor(float)", ["n", 8])]


def test_results_are_never_overwritten(dense):
    on_host, on_device = dense(X), dense(dense.to_device(X))
    for _ in range(3):
        dense(-X), dense(dense.to_device(-X))
    dense.finish()
    assert_dense(on_host), assert_dense(on_device.get())


def test_device_arrays_may_be_views_and_from_another_queue(dense):
    wide = random(12, 16)
    with cl.CommandQueue(dense.runtime.context) as queue:
        assert_dense(dense(pyopencl.array.to_device(queue, wide)[::-2, 3:11]).get(), wide[::-2, 3:11])
    context = cl.Context([dense.runtime.device.handle])
    foreign = pyopencl.array.to_device(cl.CommandQueue(context), X)
    with pytest.raises(mnn_cl.InputError, match="another OpenCL context"):
        dense(foreign)
    assert_dense(mnn_cl.Session(DENSE, foreign.queue)(foreign).get())


def test_a_profile_names_the_nodes(dense):
    rows = dense.profile({"x": X}).kernels
    assert {"p", "y"} <= {name for row in rows for name in row.nodes}


def test_all_unsupported_operators_are_listed():
    source = model([node("Frob", "x", "a", domain="toy"), node("Twiddle", "a", "y", domain="toy")], {"x": X})
    with pytest.raises(mnn_cl.UnsupportedOperator, match=r"toy\.Frob.*toy\.Twiddle"):
        mnn_cl.Session(source)


@pytest.mark.parametrize(
    "x",
    [
        X.astype(np.float64),
        X.astype(">f4"),
        X.tolist(),
        [[1] * 8] * 6,
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[::-1, ::2],
        np.broadcast_to(X[0], X.shape),
        np.frombuffer(b"?" + X.tobytes(), np.float32, offset=1).reshape(X.shape),
        X[:0],
    ],
    ids=["float64", "big-endian", "list", "integers", "fortran", "strided", "broadcast", "unaligned", "empty"],
)
def test_inputs_as_people_have_them(dense, x):
    y = dense(x)
    assert (y.shape, y.dtype) == (np.shape(x), np.float32)
    assert_dense(y, np.asarray(x))


def test_torch_tensors(dense):
    torch = pytest.importorskip("torch")
    assert_dense(dense(torch.tensor(X.T, requires_grad=True).T))


def test_integers_of_any_width_serve_if_their_values_fit():
    session = mnn_cl.Session(LOOKUP)
    for indices in ([1, 2, -1], [], np.array([1, 2, 9], np.uint8), np.array([1, 2, 9], ">i8")):
        np.testing.assert_array_equal(session(indices), TABLE[list(indices)])
    with pytest.raises(mnn_cl.InputError, match="4294967297 does not fit in int32"):
        session(np.array([0, 2**32 + 1]))
    with pytest.raises(mnn_cl.InputError, match=r"must be int32\[n\], not float64"):
        session([0.5])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s(z=X), r"no input is called 'z'; 'x' is missing. The model takes 'x' \(float32\[n, 8\]\)"),
        (lambda s: s(X, X), "too many inputs"),
        (lambda s: s(X.T), r"must be float32\[n, 8\], not float32\[8, 6\]"),
        (lambda s: s(X[0]), r"pass x\[None\]"),
        (lambda s: s(X.astype(np.uint8)), "not uint8.*scaled"),
        (lambda s: s([[1.0], [1.0, 2.0]]), "must be an array"),
        (lambda s: s("cat.png"), "str does not hold numbers"),
        (lambda s: s.to_device(None), "does not hold numbers"),
        (lambda s: s.run(None, [X]), "dict of arrays"),
        (lambda s: s.run(["z"], {"x": X}), "no output is called 'z'"),
        (lambda s: mnn_cl.Session(DENSE, precision="half"), "precision must be one of"),
    ],
)
def test_a_wrong_call_says_what_was_expected(dense, call, message):
    with pytest.raises(mnn_cl.InputError, match=message):
        call(dense)
    assert_dense(dense(X))


@pytest.mark.parametrize(("shape", "hint"), [((1, 5, 6, 3), "0, 3, 1, 2"), ((5, 6, 3), "2, 0, 1")])
def test_channels_last_gets_a_hint(shape, hint):
    with pytest.raises(mnn_cl.InputError, match=f"the model takes NCHW: pass x.transpose.{hint}"):
        mnn_cl.Session(single("Relu", random(1, 3, 5, 6))[0])(random(*shape))


def test_an_index_out_of_range_raises_once():
    session = mnn_cl.Session(LOOKUP)
    with pytest.raises(mnn_cl.InputError, match=r"'y'.*out of range"):
        session([1, 2**31 - 1, 3])
    session(session.to_device(np.array([-11, 0, 0], np.int32)))
    with pytest.raises(mnn_cl.InputError, match="out of range"):
        session.finish()
    np.testing.assert_array_equal(session([1, 2, 3]), TABLE[1:4])


def test_arenas_do_not_pile_up_when_finish_is_never_called():
    session = mnn_cl.Session(LOOKUP)
    for size in range(2, 12):
        session(session.to_device(np.zeros(size, np.int32)))
        session._engine.program.forget_plans()
    assert len(session.runtime.reports.unread) == 1


def test_a_report_outlasts_later_plans_and_larger_arenas():
    nodes = [node("Gather", "table i", "rows"), node("MatMul", "rows w", "p"), node("Softmax", "p", "y")]
    constants = {"table": TABLE, "w": WEIGHTS}
    session = mnn_cl.Session(model(nodes, {"i": np.zeros(3, np.int32)}, None, constants, {"i": ["n"]}))
    session(session.to_device(np.array([0, 10], np.int32)))
    for size in (3, 1, 50_000, 2):
        session(session.to_device(np.zeros(size, np.int32)))
    with pytest.raises(mnn_cl.InputError, match=r"'rows'.*out of range"):
        session.finish()
    session.finish()


def test_nodes_that_share_a_row_of_reports_are_all_heard(monkeypatch):
    monkeypatch.setattr(reports, "_ROWS", 1)
    nodes = [node("MatMul", f"{x} w", y) for x, y in ("xa", "ab", "bc", "cd")] + [node("Gather", "d i", "y")]
    constants = {"w": np.eye(8, dtype=np.float32) * 32}
    session = mnn_cl.Session(model(nodes, {"x": X, "i": np.arange(6)}, constants=constants), precision="fp16")
    np.testing.assert_allclose(session(X, np.arange(6)), X * 32**4, rtol=2e-3)
    with pytest.raises(mnn_cl.InputError, match=r"'y'.*out of range"):
        session(X, np.arange(6) + 1)


def test_threads_share_a_session(dense):
    inputs = [random(4 + seed % 5, 8, seed=seed) for seed in range(400)]
    with ThreadPoolExecutor(8) as threads:
        results = threads.map(lambda x: dense(x) if len(x) % 2 else dense(dense.to_device(x)).get(), inputs)
    for x, y in zip(inputs, results):
        assert_dense(y, x)


@pytest.mark.parametrize("unified", [True, False])
def test_ctrl_c_leaves_nothing_behind(unified):
    session, run = mnn_cl.Session(LOOKUP, simulated("itself", unified_memory=unified)), Plan.run

    def interrupted(plan, *arguments):
        results = run(plan, *arguments)
        _thread.interrupt_main()
        return results

    with pytest.raises(KeyboardInterrupt), patch.object(Plan, "run", interrupted):
        session([1, 99, 3])
    with ThreadPoolExecutor(1) as other:  # which would wait for ever if the lock were still held
        np.testing.assert_array_equal(other.submit(session, [1, 2, 3]).result(60), TABLE[1:4])


def test_closing_frees_a_plan_whose_reports_are_unread():
    with mnn_cl.Session(LOOKUP) as session:
        session(session.to_device(np.array([1, 2], np.int32)))
        weights = session._engine.planner.constants
        assert weights
    assert not weights


def test_closing_frees_memory_and_keeps_results():
    with mnn_cl.Session(DENSE) as session:
        result, runtime, weights = session(session.to_device(X)), session.runtime, session._engine.planner.constants
        stream = session.map([X])
        assert weights
    assert not weights and runtime.arenas.nbytes == 0 and runtime.arrays.held_blocks == 0
    assert_dense(result.get())
    session.close()
    for use in (lambda: session(X), lambda: next(stream)):
        with pytest.raises(mnn_cl.InputError, match="closed"):
            use()


def test_dropping_a_session_frees_it_at_once():
    session = mnn_cl.Session(DENSE)
    session(X)
    weights = [weakref.ref(allocation) for allocation in session._engine.planner.constants.values()]
    del session
    assert weights and not any(each() for each in weights)


def test_a_pickle_needs_neither_the_file_nor_the_device_object(tmp_path):
    path = tmp_path / "dense.onnx"
    path.write_bytes(DENSE.SerializeToString())
    session = mnn_cl.Session(path, [mnn_cl.devices()[0]], storage="buffer")
    session(X)
    data = pickle.dumps(session)
    path.unlink()
    assert_dense(pickle.loads(data)(X))
    assert_dense(copy.deepcopy(session)(X))


def test_a_session_goes_to_a_spawned_worker(dense):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_dense(pool.apply_async(dense, [X]).get(120))


INHERITED = []


def use_inherited(how):
    session = INHERITED[0]
    return session.close() or {
        "call": session,
        "new": lambda x: mnn_cl.Session(DENSE),
        "map": lambda x: next(session.map([x])),
    }[how](X)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_use_after_a_fork_raises_and_does_not_hang(dense):
    dense(X)
    INHERITED[:] = [dense]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        for function, argument in [(dense, X), *((use_inherited, how) for how in ("call", "new", "map"))]:
            with pytest.raises(mnn_cl.DeviceError, match=r"forked.*spawn"):
                pool.apply_async(function, [argument]).get(60)
    assert_dense(dense(X))


def test_a_batch_beyond_the_memory_runs_in_pieces():
    session, x = mnn_cl.Session(DENSE, simulated("itself", memory=400_000, max_allocation=160_000)), random(20_001, 8)
    for _ in range(2):
        assert_dense(session(x), x)


def test_running_out_of_memory_says_how_much_was_needed():
    source = model([node("Softmax", "x", "y", axis=0)], {"x": X}, shapes={"x": ["n", 8]})
    session = mnn_cl.Session(source, simulated("itself", memory=5_000_000))
    with pytest.raises(mnn_cl.OutOfMemory, match=r"needs \d+\.\d MB.* has 5.0 MB"):
        session(random(100_000, 8))
    np.testing.assert_allclose(session(X).sum(0), 1, rtol=1e-5)


def test_the_drivers_own_lack_of_memory_is_survived(dense):
    with (
        patch.object(Plan, "run", side_effect=cl.MemoryError("MEM_OBJECT_ALLOCATION_FAILURE")),
        pytest.raises(mnn_cl.OutOfMemory, match="the run needs"),
    ):
        dense(X)
    assert_dense(dense(X))


@pytest.mark.parametrize(("op_type", "shape"), [("Relu", [2**16, 2**15]), ("ReduceSum", [2**30, 2**30])])
def test_absurd_sizes_are_refused(op_type, shape):
    nodes = [node("Expand", "x shape", "wide"), node(op_type, "wide", "y")]
    source = model(nodes, {"x": X[:1, :1]}, constants={"shape": shape})
    with pytest.raises(mnn_cl.Error, match=r"2\^31|out of memory"):
        mnn_cl.Session(source)(X[:1, :1])
