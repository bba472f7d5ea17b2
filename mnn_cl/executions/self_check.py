"""Matrix instructions are used only on a device where a trial product comes out right."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyopencl as cl

from ..errors import DeviceError
from ..geometry import constant, matmul
from ..geometry.tensor import placeholder
from ..runtime import Runtime
from . import nvidia
from .launch import Job
from .planner import Planner
from .target import Target

log = logging.getLogger(__name__)

_verdicts: dict[tuple[str, str, str | None], bool] = {}


def with_matrix_instructions(runtime: Runtime, target: Target) -> Target:
    if target.portable or target.images:
        return target
    passed = []
    for instructions in nvidia.instruction_sets(target.device):
        key = (runtime.device.identity, instructions, target.precision)
        try:
            if key not in _verdicts:
                _verdicts[key] = _multiplies_rightly(runtime, replace(target, matrix=(instructions,)))
            passed += [instructions] * _verdicts[key]
        except (DeviceError, cl.Error) as error:  # no verdict: memory may be short only for now
            log.info("not using %s: %s", instructions, error)
    return replace(target, matrix=tuple(passed), chains=bool(passed))


def _multiplies_rightly(runtime: Runtime, target: Target) -> bool:
    random = np.random.default_rng(0)
    a, b = random.standard_normal((333, 520), np.float32), random.standard_normal((520, 200), np.float32)
    x = placeholder(a.shape, a.dtype)
    y = matmul(x, constant(b))
    result = np.empty(y.shape, y.dtype)
    plan = Planner(runtime, target, tuner=_insist_on_matrix_core).plan([x.node], [y.node])
    memory = cl.Buffer(runtime.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=a)
    cl.enqueue_copy(runtime.queue, result, plan.run([memory])[0])
    error_size = np.linalg.norm(result - a @ b) / np.linalg.norm(a @ b)
    log.info("a trial of %s in %s is off by %.1e", target.matrix[0], plan.units[0].name, error_size)
    return target.matrix[0] in plan.units[0].name and bool(error_size < (1e-3 if target.precision == "fp16" else 3e-6))


def _insist_on_matrix_core(planner: Planner, jobs: Sequence[Job]) -> None:
    (job,) = jobs
    job.launches()
    planner.tuned[job.problem] = max(job.candidates, key=lambda parameters: parameters["core"] in job.target.matrix)
