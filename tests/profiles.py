"""Stand-ins for GPUs that we cannot run on. `pytest --profile mali` runs any tests under one.

A profile is the real device with another's capabilities, so planning makes the choices that it would make there. The
figures come from published clinfo reports. `enforced` fails each launch and allocation that would break a limit.
"""

import re
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import pyopencl as cl

from mnn_cl import device as discovery
from mnn_cl.executions import constants, memory, placement
from mnn_cl.executions.planner import Planner
from mnn_cl.pool import Allocation
from mnn_cl.reports import HEAD_BYTES
from mnn_cl.runtime import Runtime

KIB, GIB = 1 << 10, 1 << 30

_GPU = {
    "kind": "gpu",
    "max_group_size": 256,
    "local_memory": 32 * KIB,
    "fast_local_memory": True,
    "vector_width": 4,
    "max_allocation": GIB,
    "unified_memory": True,
    "image_size": (16384, 16384),
    "prefers_images": False,
    "double": False,
    "cuda_capability": None,
    "cuts_loops": False,
}
PROFILES = {
    "apple": _GPU | {"compute_units": 8, "half_arithmetic": False},
    "intel": _GPU | {"compute_units": 24, "local_memory": 64 * KIB},
    "amd": _GPU | {"compute_units": 36, "local_memory": 64 * KIB, "unified_memory": False, "double": True},
    "adreno": _GPU
    | {
        "compute_units": 2,
        "max_group_size": 1024,
        "fast_local_memory": False,
        "prefers_images": True,
        "flush_every": 16,
    },
    "mali": _GPU
    | {
        "compute_units": 2,
        "max_group_size": 384,
        "fast_local_memory": False,
        "exact_division": False,
        "flush_every": 16,
    },
    # So that a simulator, which calls itself a GPU, runs the kernels for CPUs too.
    "cpu": {"kind": "cpu", "compute_units": 4, "fast_local_memory": False, "vector_width": 8},
    # Less than any of them, so that small tensors meet the limits too.
    "tiny": _GPU | {"compute_units": 1, "max_group_size": 32, "local_memory": 4 * KIB, "image_size": (64, 32)},
}

MAX_PARAMETER_BYTES, MAX_WRITTEN_IMAGES = 1024, 8
"""The least that OpenCL 1.2 promises."""


def simulated(name, **changes):
    real = discovery.choose()
    wanted = PROFILES.get(name, {}) | changes
    if wanted.get("image_size") and real.capabilities.image_size:
        wanted["image_size"] = tuple(map(min, wanted["image_size"], real.capabilities.image_size))
    return replace(real, platform=f"{real.platform} as {name}", capabilities=replace(real.capabilities, **wanted))


@contextmanager
def enforced():
    """Check every plan against the capabilities that it was made for."""
    bind = Planner.bind

    def checked_bind(planner, built, *arguments):
        plan = bind(planner, built, *arguments)  # which may refuse a job that is too large, as it should
        for launch, kernel in built:
            _check_launch(launch, kernel, planner.runtime)
        return plan

    with patch.object(Planner, "bind", checked_bind):
        yield


@contextmanager
def isolated():
    """Give each tensor a buffer or image of exactly its size, so that a simulator sees an access beyond it.

    It starts full of NaN, so that reading what nothing wrote shows in the result.
    """
    initialise = Runtime.__init__

    def apart(runtime, lives):
        alone = {s: Allocation(new_memory(runtime, s), s.nbytes) for s in lives}
        table = runtime.arenas.allocate(HEAD_BYTES)
        return {s: memory.Home(each.memory) for s, each in alone.items()}, list(alone.values()), [table]

    def new_memory(runtime, storage):
        if not storage.image:
            return runtime.arrays.allocate(storage.nbytes)
        size = (storage.image.width, storage.image.rows)
        image = runtime.images.create(*size, storage.dtype)
        cl.enqueue_copy(runtime.queue, image, b"\xff" * storage.nbytes, origin=(0, 0), region=size)
        return image

    def without_a_pool(runtime, *arguments):
        initialise(runtime, *arguments)

        def exact(nbytes):
            return cl.Buffer(runtime.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=b"\xff" * nbytes)

        runtime.arrays = SimpleNamespace(allocate=exact, free_held=lambda: None, managed_bytes=0, active_bytes=0)

    with (
        patch.object(memory, "allocate", apart),
        patch.object(placement, "HEAD_BYTES", 0),
        patch.object(Runtime, "__init__", without_a_pool),
        patch.multiple(constants, SLAB_BYTES=0, ALIGNMENT=1),
    ):
        yield


@contextmanager
def default_device(name):
    device = simulated(name)
    with enforced(), patch.object(discovery, "_discover", lambda: (device,)):
        yield


def _check_launch(launch, kernel, runtime):
    limits, storages = runtime.capabilities, launch.arguments.storages
    local_bytes = kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, runtime.device.handle)
    assert launch.group_size <= limits.max_group_size, f"{launch.title}: groups of {launch.group_size}"
    # NVIDIA's kernels may declare more than its driver reports.
    assert local_bytes <= limits.local_memory or "matrix" in launch.name, (
        f"{launch.title}: {local_bytes} bytes of local memory"
    )
    assert 8 * (len(storages) + 1) + 4 * (len(launch.arguments.numbers) + 1) <= MAX_PARAMETER_BYTES, launch.title
    assert sum(bool(storage.image) and writes for storage, writes in storages.items()) <= MAX_WRITTEN_IMAGES
    assert limits.double or not re.search(r"(?m)^[^/\n]*\bdouble\d*\b", launch.code.text), f"{launch.title} uses double"
    for storage in storages:
        assert storage.head_bytes + storage.nbytes <= limits.max_allocation, (
            f"{launch.title}: an allocation of {storage.nbytes} bytes"
        )
        if storage.image:
            assert storage.image.width <= limits.image_size[0] and storage.image.rows <= limits.image_size[1]
