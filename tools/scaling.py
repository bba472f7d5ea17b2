"""The throughput of `map` on each of several devices, and on all of them together."""

import argparse
import time
from functools import partial

import numpy as np

import mnn_cl


def check(results, expected):
    for result in results:
        assert np.linalg.norm(result - expected) <= 1e-4 * np.linalg.norm(expected), "the results differ"


def rate(session, items, expected):
    start = time.perf_counter()
    results = list(session.map(items))
    seconds = time.perf_counter() - start
    check((outputs[0] for outputs in results), expected)
    return len(items) / seconds


def resident_rate(session, feeds, count, expected):
    """With the inputs and outputs on the device, and one wait at the end."""
    resident = {name: session.to_device(array) for name, array in feeds.items()}
    start = time.perf_counter()
    results = [session.run(None, resident) for _ in range(count)]
    session.finish()
    seconds = time.perf_counter() - start
    check((outputs[0].get() for outputs in results), expected)
    return count / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="one with float inputs; open sizes are taken as 1")
    parser.add_argument("--device", default="all")
    parser.add_argument("--items", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    together, generator = mnn_cl.Session(arguments.model, arguments.device), np.random.default_rng(0)
    sessions = [*(mnn_cl.Session(arguments.model, device) for device in together.devices), together]
    shapes = {port.name: [n if isinstance(n, int) else 1 for n in port.shape] for port in together.get_inputs()}
    feeds = {name: generator.random(shape, np.float32) for name, shape in shapes.items()}
    items, expected = [feeds] * arguments.items, sessions[0].run(None, feeds)[0]
    rates = [partial(rate, session, items, expected) for session in sessions]
    rates.append(partial(resident_rate, sessions[0], feeds, len(items), expected))
    rounds = [[measure() for measure in rates] for _ in range(1 + arguments.rounds)]
    *alone, joint, resident = np.median(rounds[1:], axis=0)  # the first round builds and plans
    for device, each in zip(together.devices, alone):
        print(f"{each:8.1f} items/s on {device.name}")
    print(
        f"{resident:8.1f} items/s with arrays left on the first device: map reaches {alone[0] / resident:.2f} of that"
    )
    print(f"{joint:8.1f} items/s together: {joint / sum(alone):.2f} of the sum, {joint / max(alone):.2f} of the best")


if __name__ == "__main__":
    main()
