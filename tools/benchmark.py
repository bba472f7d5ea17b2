#!/usr/bin/env python3
"""Times mnn_cl on the models that export_models.py wrote, beside its peers. Every result is checked first.

A time is the median of single runs, each waited for. The engines take turns, so that all meet the same changes in the
machine's speed. "resident" has input and output on the device, and "host" goes from a numpy array to a numpy array.
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import mnn_cl
from mnn_cl.device import choose
from mnn_cl.tuning import results as tuning_results

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

RECORDED = json.loads((Path(__file__).parent / "peers.json").read_text())["cases"]
"""Peers' figures on an H200, for those that cannot be installed from a registry."""

MODES: dict[str, dict[str, Any]] = {
    "default": {},
    "portable": {"portable": True},
    "fp16": {"precision": "fp16"},
    "portable-fp16": {"portable": True, "precision": "fp16"},
    "image": {"portable": True, "storage": "image"},
    "no-local": {"portable": True},
}
PEERS = {"onnxruntime": "onnxruntime", "tinygrad": "tinygrad", "torch": "torch", "torch-fp16": "torch"}

TURNS = 5

Row = dict[str, Any]
Calls = tuple[Callable[[], np.ndarray], Callable[[], object] | None]
"""A run from host to host, and one that stays on the device."""


def milliseconds(run: Callable[[], object], seconds: float) -> list[float]:
    times, end = [], time.perf_counter() + seconds
    while len(times) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append((time.perf_counter() - start) * 1e3)
    return times


def session_for(mode: str, model: Path, device: str | None, tune: Any) -> mnn_cl.Session:
    chosen = choose(device)
    if mode == "no-local":  # the choices that Mali and Adreno get
        chosen = replace(chosen, capabilities=replace(chosen.capabilities, fast_local_memory=False))
    return mnn_cl.Session(model, chosen, tune=tune, **MODES[mode])


def with_mnn_cl(session: mnn_cl.Session, x: np.ndarray) -> Calls:
    resident = session.to_device(x)
    return lambda: session(x), lambda: (session(resident), session.finish())


def with_onnxruntime(model: Path, x: np.ndarray) -> Calls:
    import onnxruntime

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, {"input": x})[0], None


def with_tinygrad(model: Path, x: np.ndarray) -> Calls:
    os.environ["DEV"] = "CL"
    from tinygrad import Device, Tensor, TinyJit
    from tinygrad.nn.onnx import OnnxRunner

    runner, resident = OnnxRunner(model), Tensor(x).realize()
    step = TinyJit(lambda tensor: runner({"input": tensor})["output"].realize())
    for _ in range(3):
        step(resident)
    return lambda: step(Tensor(x).realize()).numpy(), lambda: (step(resident), Device["CL"].synchronize())


def with_torch(model: Path, x: np.ndarray, half: bool = False) -> Calls:
    """With batch norm folded. On a GPU it is replayed as a CUDA graph: fp32 without TF32, or fp16 in channels-last."""
    import torch
    from export_models import build
    from torch.fx.experimental.optimization import fuse

    network = build(model.stem.rpartition("_b")[0]).requires_grad_(False)
    if any(isinstance(module, torch.nn.BatchNorm2d) for module in network.modules()):
        network = fuse(network)
    if not torch.cuda.is_available():
        return lambda: network(torch.from_numpy(x)).numpy(), None
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    network, resident = network.cuda(), torch.from_numpy(x).cuda()
    if half:
        network = network.half().to(memory_format=torch.channels_last)
        resident = resident.half().to(memory_format=torch.channels_last) if x.ndim == 4 else resident
    graph = torch.cuda.CUDAGraph()
    for _ in range(3):
        network(resident)
    with torch.cuda.graph(graph):
        output = network(resident)

    def from_host(_keep: object = network) -> np.ndarray:
        resident.copy_(torch.from_numpy(x).cuda())
        graph.replay()
        return output.float().cpu().numpy()

    return from_host, lambda: (graph.replay(), torch.cuda.synchronize())


def add_times(runs: list[tuple[Row, Calls]], seconds: float, on_cpu: bool) -> None:
    # A peer's threads spin for a while after its last run, on the cores that a CPU driver needs. For a GPU, the cost of
    # a launch changes from moment to moment, so its turns are short.
    warm_up, turn = (0.15, seconds / TURNS) if on_cpu else (0, 0.002)
    times: list[dict[str, list[float]]] = [{"resident": [], "host": []} for _ in runs]
    turns, end = 0, time.perf_counter() + 2 * seconds * len(runs)
    while turns < TURNS or time.perf_counter() < end:
        turns += 1
        for samples, (_, (host, resident)) in zip(times, runs):
            milliseconds(resident or host, warm_up)
            samples["resident"] += milliseconds(resident or host, turn)
            samples["host"] += milliseconds(host, turn)
    for samples, (row, _) in zip(times, runs):
        row |= {key: statistics.median(values) for key, values in samples.items()}


def rows_for(model: Path, options: argparse.Namespace) -> list[Row]:
    with np.load(model.with_suffix(".npz")) as sample:
        x, expected = sample["input"], sample["output"]
    peers = {"onnxruntime": with_onnxruntime, "tinygrad": with_tinygrad, "torch": with_torch}
    peers["torch-fp16"] = partial(with_torch, half=True)
    rows, runs = [], []
    for engine in (*options.modes, *(peer for peer in options.peers if find_spec(PEERS[peer]))):
        row: Row = {"case": model.stem, "engine": engine, "error": float("nan")}
        rows.append(row)
        try:
            if engine in MODES:
                session = session_for(engine, model, options.device, options.tune)
                calls, profile = with_mnn_cl(session, x), session.profile({"input": x})
                megabytes = (profile.weight_bytes + profile.activation_bytes) / 1e6
                row |= {"kernels": len(profile.kernels), "megabytes": megabytes}
            else:
                calls = peers[engine](model, x)
            row["error"] = float(np.linalg.norm(calls[0]() - expected) / np.linalg.norm(expected))
        except Exception as error:  # an engine that cannot run a model is a result too
            row["failure"] = repr(error)
        if row["error"] <= (5e-3 if "fp16" in engine else 1e-4) * (1 if engine in MODES else 10):
            runs.append((row, calls))
    add_times(runs, options.seconds, choose(options.device).kind == "cpu")
    return rows


def summarise(rows: list[Row], on_h200: bool) -> Iterator[str]:
    """Geometric means of how many times faster than each peer we are."""
    timed = {(row["engine"], row["case"]): row for row in rows if "resident" in row}
    if on_h200:
        timed |= {("mnn", case): {"resident": ms["mnn"], "host": ms["mnn_host"]} for case, ms in RECORDED.items()}
    for mode in MODES:
        for peer in ("mnn", *PEERS):
            pairs = [
                (row, timed[peer, case])
                for (engine, case), row in timed.items()
                if engine == mode and (peer, case) in timed
            ]
            if pairs:
                resident, host = ([theirs[key] / ours[key] for ours, theirs in pairs] for key in ("resident", "host"))
                yield (
                    f"{mode} against {peer}, {len(pairs)} cases: resident {statistics.geometric_mean(resident):.2f}x "
                    f"(least {min(resident):.2f}x), host {statistics.geometric_mean(host):.2f}x"
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path, help=".onnx files, each with its .npz beside it")
    parser.add_argument("--modes", nargs="*", default=["default"], choices=MODES)
    parser.add_argument("--peers", nargs="*", default=["onnxruntime", "tinygrad", "torch"], choices=PEERS)
    parser.add_argument("--device")
    parser.add_argument("--tune", action="store_true", help="tune what has no result yet")
    parser.add_argument("--tuning", type=Path, help="import these tuning results first")
    parser.add_argument("--seconds", type=float, default=0.5, help="how long to repeat each measurement")
    parser.add_argument("--json", type=Path, help="write the rows here")
    options = parser.parse_args()
    if options.tuning:
        tuning_results.merge(tuning_results.read(options.tuning))

    device, rows = choose(options.device), []
    print(f"{device.identity}\n{'case':<22}{'engine':<15}{'resident ms':>12}{'host ms':>10}{'error':>9}")
    for row in (row for model in options.models for row in rows_for(model, options)):
        rows.append(row)
        times = f"{row['resident']:>12.3f}{row['host']:>10.3f}" if "resident" in row else f"{'FAILED':>22}"
        print(f"{row['case']:<22}{row['engine']:<15}{times}{row['error']:>9.1e} {row.get('failure', '')}", flush=True)
        if options.json:
            lines = ",\n".join(map(json.dumps, rows))
            options.json.write_text(f'{{"device": {json.dumps(device.name)}, "rows": [\n{lines}\n]}}\n')
    print(*summarise(rows, "H200" in device.name), sep="\n")
    raise SystemExit(any("resident" not in row for row in rows if row["engine"] in MODES))


if __name__ == "__main__":
    main()
