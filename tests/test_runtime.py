"""Devices, the Runtime, the kernel cache, the pools and transfers."""

import os
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pyopencl as cl
import pytest
from profiles import simulated

import mnn_cl
from mnn_cl import cache, device, runtime, transfer
from mnn_cl.device import _discover

SCALE = "kernel void scale(global float *x) { x[get_global_id(0)] *= FACTOR; }"


def python(script, **environment):
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MNN_CL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def builds_to_scale(factor):
    """How many builds from source a fresh process would need to run a kernel, which must come out right."""
    context = cl.Context([device.choose().handle])  # with Intel's driver, a queue does not keep its context alive
    own = mnn_cl.Runtime(cl.CommandQueue(context))
    kernel, x = own.kernel([], "scale", {"FACTOR": factor}, SCALE), np.arange(8, dtype=np.float32)
    buffer = cl.Buffer(own.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=x)
    kernel(own.queue, (8,), (1,), buffer)
    cl.enqueue_copy(own.queue, x, buffer)
    np.testing.assert_array_equal(x, np.arange(8) * factor)
    return own.source_builds


def test_choosing_devices(monkeypatch):
    first = mnn_cl.devices()[0]
    monkeypatch.delenv("MNN_CL_DEVICE", raising=False)
    for wanted in (None, 0, "0", first.kind, first.name[1:].upper(), first, first.handle):
        assert device.choose(wanted).handle == first.handle
    assert device.choose_many([0, first.kind]) == device.choose_many("0, 0") == [first]
    monkeypatch.setenv("MNN_CL_DEVICE", "all")
    assert device.choose_many() == mnn_cl.devices()
    with pytest.raises(mnn_cl.DeviceError, match=r"no device matches 'abacus'. The devices are 0: "):
        device.choose("abacus")
    with pytest.raises(mnn_cl.InputError, match="empty"):
        device.choose_many([])


def test_a_platform_is_listed_once_and_a_broken_one_hides_no_other(monkeypatch):
    handle = device.choose().handle
    twins, broken = Mock(get_devices=lambda: [handle, handle]), Mock(get_devices=lambda: cl.Context([handle] * 0))
    monkeypatch.setattr(cl, "get_platforms", lambda: [broken, twins, twins])
    assert [found.handle for found in _discover.__wrapped__()] == [handle, handle]


def test_without_a_driver_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setattr(device, "_discover", tuple)
    with pytest.raises(mnn_cl.DeviceError, match=r"(?i)no OpenCL device was found.*install"):
        mnn_cl.Runtime()


def test_importing_makes_no_opencl_call():
    assert python("import pyopencl; del pyopencl.get_platforms, pyopencl.Context.devices; import mnn_cl") == ""


def test_runtimes_share_a_context_and_programs_but_not_a_queue(folder):
    first, second = mnn_cl.Runtime(), mnn_cl.Runtime()
    for each in (first, second):
        each.kernel([], "scale", {"FACTOR": 11}, SCALE)
    assert first.context == second.context and first.queue != second.queue
    assert (first.source_builds, second.source_builds) == (1, 0)


def test_a_build_error_is_ours():
    with pytest.raises(mnn_cl.DeviceError, match="does not build"):
        mnn_cl.Runtime().kernel([], "scale", prelude=SCALE)


def test_programs_in_memory_are_bounded(monkeypatch):
    monkeypatch.setattr(runtime, "MAX_PROGRAMS", 1)
    monkeypatch.setitem(runtime._programs, device.choose().handle, {})
    builds_to_scale(2), builds_to_scale(3)
    assert len(runtime._programs[device.choose().handle]) == 1


def test_the_cache_is_keyed_on_source_and_driver(folder, monkeypatch):
    assert [builds_to_scale(factor) for factor in (2, 2, 3)] == [1, 0, 1]
    monkeypatch.setattr(mnn_cl.Device, "identity", "a newer driver")
    assert builds_to_scale(2) == 1


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:99] + data[:98:-1]])
def test_a_damaged_entry_costs_one_build(folder, damage):
    builds_to_scale(2)
    (entry,) = cache.entries()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [builds_to_scale(2), builds_to_scale(2)] == [1, 0]


def test_a_binary_that_the_driver_refuses_costs_one_build(folder, monkeypatch):
    def refusing(context, source, binaries=None):  # some drivers crash on real junk, which the checksum keeps from them
        if binaries:
            raise cl.LogicError("INVALID_BINARY")
        return program(context, source)

    program = cl.Program
    monkeypatch.setattr(cache, "load", lambda key: b"from another driver")
    monkeypatch.setattr(cl, "Program", refusing)
    assert builds_to_scale(2) == 1


def test_a_cache_that_cannot_be_written_costs_only_time(folder):
    folder.write_text("a file stops even the superuser")
    assert [builds_to_scale(2), builds_to_scale(2)] == [1, 1]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")
def test_the_cache_is_private(folder):
    cache.store("key", b"program")
    assert [path.stat().st_mode & 0o077 for path in (folder, folder / "programs")] == [0, 0]


def test_the_cache_drops_what_was_used_longest_ago(folder, monkeypatch):
    for age, key in enumerate("cba"):
        cache.store(key, bytes(1000))
        os.utime(cache._path(key), (0, 100 - age))
    cache.load("a")
    monkeypatch.setattr(cache, "MAX_BYTES", 3500)
    monkeypatch.setattr(cache, "_TRIM_EVERY", 1)
    cache.store("d", bytes(1000))
    assert [key for key in "abcd" if cache.load(key)] == ["a", "c", "d"]


def test_processes_may_write_one_entry_at_once(folder):
    script = """from mnn_cl import cache
for turn in range(200):
    cache.store("key", bytes([turn]) * 100_000)
    assert len(set(cache.load("key"))) == 1"""
    writers = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert list((folder / "programs").iterdir()) == cache.entries()


def test_the_buffer_pool_reuses_the_smallest_that_fits_and_forgets_what_nobody_holds():
    pool = mnn_cl.Runtime().buffers
    small, large = pool.allocate(1000), pool.allocate(5000)
    pool.recycle(large), pool.recycle(small)
    assert pool.allocate(900) is small and pool.allocate(900) is large
    assert pool.allocate(900) not in (small, large)
    assert pool.nbytes == 6000
    del large
    assert pool.nbytes == 1000


def test_the_image_pool_matches_size_and_type():
    own, single, half = mnn_cl.Runtime(), np.dtype(np.float32), np.dtype(np.float16)
    if not own.capabilities.image_size:
        pytest.skip("the device has no images")
    image = own.images.allocate(8, 8, single)
    own.images.recycle(image)
    assert image not in (own.images.allocate(9, 8, single), own.images.allocate(8, 8, half))
    assert own.images.allocate(5, 8, single) is image


@pytest.mark.parametrize("sizes", [[1], [3, 1000, 77], [3 << 20, 5], [5 << 20, 5 << 20]])
@pytest.mark.parametrize("unified", [True, False])
def test_transfers_come_back_whole(sizes, unified):
    mover = transfer.transfer_for(mnn_cl.Runtime(simulated("itself", unified_memory=unified, max_allocation=8 << 20)))
    arrays = [np.random.default_rng(size).integers(0, 256, size, np.uint8) for size in sizes]
    sent, back = [array.copy() for array in arrays], [np.empty_like(array) for array in arrays]
    memories = mover.upload(sent)
    mover.settle()
    for array in sent:
        array.fill(0)
    mover.download(list(zip(memories, back)))
    assert all(map(np.array_equal, arrays, back))
