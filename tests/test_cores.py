"""Every way to tile a product or attention gives the same result. Matrix instructions run where there is a GPU."""

import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pyopencl as cl
import pytest
from models import assert_close, random
from profiles import simulated

import mnn_cl
from mnn_cl.executions import self_check
from mnn_cl.executions.chain import chain_code, chained
from mnn_cl.executions.plan import Schedule
from mnn_cl.executions.planner import Planner, jobs_for
from mnn_cl.executions.self_check import with_matrix_instructions
from mnn_cl.executions.target import Target
from mnn_cl.geometry import Window, constant, convolve, matmul, mean, normalize, pool, softmax, take
from mnn_cl.geometry.lowbit import dequantize
from mnn_cl.geometry.rewrite import optimise
from mnn_cl.geometry.scan import scan
from mnn_cl.geometry.tensor import placeholder
from mnn_cl.transfer import transfer_for


def channels_first(x):
    return x.permute(0, 3, 1, 2)


def dense(x):
    return (matmul(x, constant(random(136, 77))) + constant(random(77))).maximum(0)


def gated(x):
    return matmul(x * x[:1], constant(random(136, 40)))


def conv(x):
    window = Window((3, 3), (1, 1), (1, 1), (1, 0), (17, 13))
    return convolve(channels_first(x), constant(random(36, 40, 3, 3)), window) + 1


def stem(x):
    return convolve(x, constant(random(24, 3, 5, 4)), Window((5, 4), (2, 1), (1, 2), (2, 1), (9, 10)))


def deconv(x):
    window = Window((3, 4), (2, 2), (1, 1), (1, 1), (34, 28), transposed=True)
    return convolve(channels_first(x), constant(random(40, 12, 3, 4)), window, groups=2)


def attend(x):
    query, key, value = (x[..., start : start + 48] for start in (0, 48, 96))
    return matmul(softmax(matmul(query, key.permute(0, 2, 1)) / 7 + constant(random(71)), -1), value)


def low_bit(x):
    codes = constant(np.random.default_rng(0).integers(0, 16, (70, 320), np.uint8))
    return matmul(x, dequantize(codes, constant(random(70, 5)), constant(random(70, 5, seed=1)), 4, 64).permute(1, 0))


CASES = {
    dense: (203, 136),
    gated: (203, 136),
    conv: (2, 17, 14, 40),
    stem: (2, 3, 17, 14),
    deconv: (2, 17, 14, 40),
    attend: (3, 71, 144),
    low_bit: (2, 320),
}


def traced(case, half):
    """In half precision a copy comes first, so that the layer meets halves as it does inside a network."""
    x = placeholder(CASES.get(case, CASES[stem]), np.float32)
    stored = x.copy() if half else x
    return x.node, optimise([case(stored)], attention=True)[0].copy().node


def main_job(output, target):
    """The job that has candidates to choose from."""
    jobs, _ = jobs_for([output], target, {})
    for job in jobs:
        job.launches()
    return max(jobs, key=lambda job: len(job.candidates))


def check_candidates(case, runtime, target, choose):
    half = target.precision == "fp16"
    x, y = traced(case, half)
    job, values, transfer = main_job(y, target), random(*CASES[case]), transfer_for(runtime)
    expected, result = case(constant(values)).numpy(), np.empty(y.shape, np.float32)
    chosen = choose(job.candidates)
    for parameters in chosen:
        plan = Planner(runtime, target, {job.problem: parameters}).plan([x], [y])
        transfer.download([(plan.run(transfer.upload([values]))[0], result)])
        assert_close([result], [expected], 3e-3 if half else 1e-5)
    return chosen


def one_of_each_core(candidates):
    return list({parameters.get("core"): parameters for parameters in reversed(candidates)}.values())


def as_desktop_gpu(capabilities, **changes):
    return replace(capabilities, kind="gpu", fast_local_memory=True, vector_width=4, compute_units=8, **changes)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("as_gpu", [False, True])
def test_each_portable_core(case, as_gpu):
    runtime = mnn_cl.Runtime()
    capabilities = as_desktop_gpu(runtime.capabilities) if as_gpu else runtime.capabilities
    assert check_candidates(case, runtime, Target(capabilities), one_of_each_core)


@pytest.mark.parametrize("case", [case for case in CASES if case is not low_bit])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_each_tiling_on_matrix_instructions(case, precision):
    runtime = mnn_cl.Runtime()
    if (runtime.capabilities.cuda_capability or (0, 0)) < (8, 0) or (case is attend and precision == "fp32"):
        pytest.skip("needs tensor cores")
    target = with_matrix_instructions(runtime, Target(runtime.capabilities, precision))
    assert "mma" in target.matrix
    assert check_candidates(case, runtime, target, lambda all_: [each for each in all_ if "mma" in each["core"]])


BUILT_INS = Path("/usr/lib/clc/nvptx64--nvidiacl.bc")
COMPILER = f"""clang-15 -x cl -cl-std=CL1.2 -target nvptx64-nvidia-nvcl -march=sm_80 -O2 -w -S -o -
    -Dnative_exp2=exp2 -Xclang -mlink-builtin-bitcode -Xclang {BUILT_INS} -"""


needs_compiler = pytest.mark.skipif(
    not (shutil.which("clang-15") and BUILT_INS.exists()), reason="needs clang-15 and libclc-15"
)


def hopper():
    return as_desktop_gpu(mnn_cl.Runtime().capabilities, cuda_capability=(9, 0), cuts_loops=False)


def compiled_for_hopper(code, folder):
    """The PTX, which NVIDIA's assembler has accepted if it is installed."""
    ptx = subprocess.run(COMPILER.split(), input=code.source, text=True, stdout=subprocess.PIPE, check=True).stdout
    if shutil.which("ptxas"):
        retargeted = re.sub(r".version .*\n.target .*", ".version 8.0\n.target sm_90", ptx).encode()
        (folder / "kernel.ptx").write_bytes(code.amend(retargeted) if code.amend else retargeted)
        assembler = subprocess.run(["ptxas", "-arch=sm_90a", "kernel.ptx"], cwd=folder, capture_output=True)
        assert (assembler.returncode, assembler.stderr) == (0, b"")
    return ptx


@needs_compiler
@pytest.mark.parametrize(("case", "precision"), [(dense, "fp32"), (deconv, "fp16"), (stem, "fp16"), (attend, "fp16")])
def test_matrix_kernels_compile_offline(case, precision, tmp_path):
    target = Target(hopper(), precision, matrix=("mma", "wgmma"))
    job = main_job(traced(case, precision == "fp16")[1], target)
    for parameters in one_of_each_core([each for each in job.candidates if "mma" in each["core"]]):
        launch = replace(job, tuned={job.problem: parameters}).launches()[0]
        assert f"{parameters['core'].split()[-1]}." in compiled_for_hopper(launch.code, tmp_path)


def layers(x):
    """Most kinds of kernel, one after another."""
    y = pool("max", stem(x), Window((2, 2), (1, 1), (1, 1), (0, 0), (8, 9)))
    y = convolve(y, constant(random(24, 1, 3, 3)), Window((3, 3), (1, 1), (1, 1), (1, 1), (8, 9)), groups=24)
    y = y * mean(y, [2, 3], keepdims=True).map("sigmoid")
    y = convolve(y, constant(random(24, 144, 2, 2) / 9), Window((2, 2), (2, 2), (1, 1), (0, 0), (16, 18), True))
    rows = normalize(y.permute(0, 2, 3, 1).reshape(2, -1, 144), [-1], 1e-5)
    picked = take(rows, constant(np.random.default_rng(0).permutation(288)[:71]), 1)
    return softmax(scan("sum", attend(picked), 1) / 9, -1)


@needs_compiler
def test_a_chain_compiles_offline(tmp_path):
    target = Target(hopper(), "fp16", matrix=("mma", "wgmma"), chains=True)
    launches = [launch for job in jobs_for([traced(layers, True)[1]], target, {})[0] for launch in job.launches()]
    assert all(launch.can_chain for launch in launches)
    code = chain_code(list({launch.code for launch in launches}), 128, 72 << 10, 200)
    assert "red.release" in compiled_for_hopper(code, tmp_path)


def test_a_lack_of_memory_during_the_self_check_costs_only_that_session_its_matrix_instructions(monkeypatch):
    runtime = mnn_cl.Runtime(simulated("itself", cuda_capability=(8, 0)))
    monkeypatch.setattr(self_check, "_verdicts", {})
    monkeypatch.setattr(self_check, "_multiplies_rightly", Mock(side_effect=[mnn_cl.OutOfMemory("full"), True]))
    targets = [with_matrix_instructions(runtime, Target(runtime.capabilities)) for _ in range(3)]
    assert [target.matrix for target in targets] == [(), ("mma",), ("mma",)]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_chain_gives_what_its_units_give_and_cannot_hang(precision):
    runtime = mnn_cl.Runtime()
    target = with_matrix_instructions(runtime, Target(runtime.capabilities, precision))
    if not target.chains:
        pytest.skip("needs a device that runs chains")
    x, y = traced(layers, precision == "fp16")
    plan, transfer = Planner(runtime, target).plan([x], [y]), transfer_for(runtime)
    plan.runs_before_chaining, schedules = -1, [plan.schedule]
    schedules.append(Schedule(runtime, list(chained(runtime, plan.units, plan.tables[0].memory))))
    (chain,) = schedules[1].units
    for seed in range(20):
        results = np.empty((2, *y.shape), np.float32)
        for plan.schedule, result in zip(schedules, results):
            transfer.download([(plan.run(transfer.upload([random(*x.shape, seed=seed)]))[0], result)])
        assert_close(results[1:], results[:1], 2e-3 if precision == "fp16" else 1e-5)
    assert not transfer.download([])

    counters = chain.memories[1]
    cl.enqueue_fill_buffer(runtime.queue, counters, np.int32(-1000), 128, 4)
    plan.run(transfer.upload([random(*x.shape)]))
    assert [trouble for trouble, _ in transfer.download([])] == ["stall"]
