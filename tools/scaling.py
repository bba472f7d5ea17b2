"""The throughput of `map` on each of several devices, and on all of them together."""

import argparse
import time
from functools import partial

import numpy as np

import mnn_cl


def mapped(session, feeds, count):
    return [outputs[0] for outputs in session.map([feeds] * count)]


def resident(session, feeds, count):
    """With the inputs and outputs on the device, and one wait at the end."""
    results = [session.run(None, feeds)[0] for _ in range(count)]
    session.finish()
    return results


def rate(run, count, expected):
    start = time.perf_counter()
    results = run(count)
    seconds = time.perf_counter() - start
    for result in results:
        values = result if isinstance(result, np.ndarray) else result.get()
        assert np.linalg.norm(values - expected) <= 1e-4 * np.linalg.norm(expected), "the results differ"
    return count / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="one with float inputs; open sizes are taken as 1")
    parser.add_argument("--device", default="all")
    parser.add_argument("--seconds", type=float, default=1, help="about how long each measurement takes")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    together, generator = mnn_cl.Session(arguments.model, arguments.device), np.random.default_rng(0)
    first, *others = (mnn_cl.Session(arguments.model, device) for device in together.devices)
    shapes = {port.name: [n if isinstance(n, int) else 1 for n in port.shape] for port in together.get_inputs()}
    feeds = {name: generator.random(shape, np.float32) for name, shape in shapes.items()}
    expected = first.run(None, feeds)[0]
    runs = [partial(mapped, session, feeds) for session in (first, *others, together)]
    runs.append(partial(resident, first, {name: first.to_device(array) for name, array in feeds.items()}))
    rounds = [[0] * len(runs)]
    for _ in range(3 + arguments.rounds):  # the first three build, plan and find the counts
        counts = [max(int(last * arguments.seconds), 4) for last in rounds[-1]]
        rounds.append([rate(run, count, expected) for run, count in zip(runs, counts)])
    *alone, joint, left = np.median(rounds[-arguments.rounds :], axis=0)
    for device, each in zip(together.devices, alone):
        print(f"{each:8.1f} items/s on {device.name}")
    print(f"{joint:8.1f} items/s together: {joint / sum(alone):.2f} of the sum, {joint / max(alone):.2f} of the best")
    print(f"{left:8.1f} items/s with arrays left on the first device, of which its map reaches {alone[0] / left:.2f}")


if __name__ == "__main__":
    main()
