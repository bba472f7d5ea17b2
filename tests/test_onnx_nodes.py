"""ONNX's node tests: all of them on the host evaluator, and on the device a sample that touches every operator."""

import re
from collections import defaultdict

import numpy as np
import onnx_node_tests as nodes
import pytest
from models import assert_close, on_host, random, single
from onnx import helper

import mnn_cl
from mnn_cl import backend
from mnn_cl.ops import OPERATORS

pytest.importorskip("onnx", "1.24", reason="older releases expect other values from a few operators")

CASES = [case for case in nodes.cases() if not nodes.RANDOM.match(case.name)]
TOGETHER = 12
"""Cases in one model, whose elementwise work then needs one kernel."""


def test_all_on_the_host():
    results = {case.name: nodes.score(case, on_host) for case in CASES}
    assert {name: result.reason for name, result in results.items() if result.verdict == "wrong"} == {}
    assert sum(result.verdict == "passed" for result in results.values()) > 0.95 * len(CASES)


def sample():
    """A case for each operator, in groups whose outputs are alike."""
    by_operator = defaultdict(list)
    for case in CASES:
        refused = re.match("test_bitcast.*float", case.name)
        if len(case.model.graph.node) == 1 and not refused and all(x.size for x in case.expected):
            by_operator[case.operators.pop()].append(case)
    groups = defaultdict(list)
    for key in sorted(by_operator.keys() & OPERATORS.keys()):
        # The commonest types and shape make large groups, and need nothing special of the device.
        case = min(by_operator[key], key=lambda case: (unusual(case), case.expected[0].shape != (3, 4, 5)))
        first = case.expected[0]
        groups[(first.dtype, first.shape) if len(case.expected) == 1 else case.name].append(case)
    return [group[at : at + TOGETHER] for group in groups.values() for at in range(0, len(group), TOGETHER)]


def unusual(case):
    return sum(x.dtype not in (np.float32, np.int64, np.int32, bool) for x in (*case.feeds.values(), *case.expected))


def switched(cases):
    """A model whose input "case" chooses which of `cases` gives the output. Functions let each keep its opset."""
    model = helper.make_model(helper.make_graph([], "switch", [], []), opset_imports=[helper.make_opsetid("", 21)])
    graph, feeds = model.graph, {}
    for index, case in enumerate(cases):
        body, inputs = case.model.graph, {f"{index} {name}": x for name, x in case.feeds.items()}
        ports = (list(case.feeds), [body.output[0].name])
        model.functions.append(helper.make_function("case", case.name, *ports, body.node, case.model.opset_import))
        graph.node.extend(
            [
                helper.make_node(case.name, list(inputs), [f"y{index}"], domain="case"),
                helper.make_node("Constant", [], [f"number{index}"], value_int=index),
                helper.make_node("Equal", ["case", f"number{index}"], [f"is{index}"]),
                helper.make_node(
                    "Where", [f"is{index}", f"y{index}", f"z{index - 1}" if index else "y0"], [f"z{index}"]
                ),
            ]
        )
        feeds |= inputs
    graph.input.extend(map(helper.make_empty_tensor_value_info, [*feeds, "case"]))
    graph.output.append(helper.make_empty_tensor_value_info(f"z{len(cases) - 1}"))
    return model, feeds


@pytest.mark.parametrize("cases", sample(), ids=lambda cases: "+".join(case.operators.pop()[1] for case in cases))
def test_sample_on_the_device(cases):
    model, feeds = switched(cases) if len(cases) > 1 else (cases[0].model, cases[0].feeds)
    session = mnn_cl.Session(model)
    if any(x.dtype == np.float64 for x in feeds.values()) and not session.runtime.capabilities.double:
        pytest.skip("the device has no float64")
    for index, case in enumerate(cases):
        outputs = session.run(None, feeds | {"case": np.array(index)} if len(cases) > 1 else feeds)
        assert (case.name, nodes.judge(case, outputs)) == (case.name, nodes.Result("passed"))


def test_backend():
    x = random(3, 4, 5)
    model, feeds = single("Relu", x)
    assert backend.is_compatible(model)
    assert not backend.is_compatible(single("StringSplit", x)[0])
    assert backend.supports_device("OPENCL")
    assert not backend.supports_device("TPU")
    prepared = backend.prepare(model)
    results = [prepared.run(x)[0], prepared.run([x])["y0"], backend.run_model(model, feeds)[0]]
    results += backend.run_node(model.graph.node[0], [x])
    assert_close(results, [np.maximum(x, 0)] * 4)
    with pytest.raises(mnn_cl.InputError, match="2 were given"):
        prepared.run([x, x])
    with pytest.raises(mnn_cl.DeviceError, match="no CPU:99 device"):
        backend.prepare(model, "CPU:99")
