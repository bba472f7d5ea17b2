"""Many runs over changing shapes, from threads that share a Session. Checks every result, and watches memory."""

import argparse
import resource
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import mnn_cl

TABLE, WEIGHTS = np.random.default_rng(0).standard_normal((2, 32, 32), np.float32) / 3
REPORTS = 10


def small_model():
    nodes = [
        helper.make_node("Gather", ["table", "tokens"], ["embedded"]),
        helper.make_node("MatMul", ["embedded", "weights"], ["scores"]),
        helper.make_node("Softmax", ["scores"], ["y"]),
    ]
    tokens = helper.make_tensor_value_info("tokens", TensorProto.INT64, ["batch", "length"])
    constants = [numpy_helper.from_array(TABLE, "table"), numpy_helper.from_array(WEIGHTS, "weights")]
    return helper.make_model(
        helper.make_graph(nodes, "soak", [tokens], [helper.make_empty_tensor_value_info("y")], constants)
    )


def wrong_results(session, seed, runs):
    generator, wrong = np.random.default_rng(seed), 0
    powers = np.exp(TABLE @ WEIGHTS)
    expected = powers / powers.sum(1, keepdims=True)
    for run in range(runs):
        # Most shapes are common. The rest keep pushing plans out of the cache.
        shape = generator.integers(2, 40 if generator.random() < 0.03 else 7, 2)
        tokens = generator.integers(0, len(TABLE), shape)
        y = session(tokens) if run % 4 else session(session.to_device(tokens)).get()
        wrong += not np.abs(y - expected[tokens]).max() < 1e-5
    return wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--device")
    arguments = parser.parse_args()
    each, wrong, peaks = arguments.runs // (REPORTS * arguments.threads), 0, []
    with mnn_cl.Session(small_model(), arguments.device) as session, ThreadPoolExecutor(arguments.threads) as threads:
        for report in range(REPORTS):
            jobs = [threads.submit(wrong_results, session, [report, n], each) for n in range(arguments.threads)]
            wrong += sum(job.result() for job in jobs)
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
            held = (session.runtime.arrays.managed_bytes + session.runtime.arenas.nbytes) / 1e6
            done = (report + 1) * each * arguments.threads
            print(f"{done} runs, {wrong} wrong, {held:.1f} MB in the pools, peak resident size {peaks[-1]}", flush=True)
    growth = peaks[-1] / peaks[REPORTS // 2 - 1] - 1
    print(f"memory grew by {growth:.1%} in the second half")
    sys.exit(bool(wrong) or growth > 0.02)


if __name__ == "__main__":
    main()
