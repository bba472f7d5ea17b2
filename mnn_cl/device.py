"""Finds OpenCL devices, and says what each can do."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TypeAlias

import pyopencl as cl

from .errors import DeviceError, InputError

log = logging.getLogger(__name__)

_KINDS = {cl.device_type.GPU: "gpu", cl.device_type.ACCELERATOR: "accelerator", cl.device_type.CPU: "cpu"}

_INSTALL_HINTS = {
    "linux": "Install your GPU's driver (intel-opencl-icd, mesa-opencl-icd, rocm-opencl-runtime or NVIDIA's), or run "
    "on the CPU with the `cpu` extra (`pip install '.[cpu]'` in the clone) or your distribution's pocl-opencl-icd.",
    "win32": "Install your GPU maker's graphics driver, or Intel's CPU Runtime for OpenCL.",
    "darwin": "macOS has a driver of its own. Under conda, install ocl_icd_wrapper_apple to reach it.",
    "android": "In Termux, run `pkg install ocl-icd opencl-vendor-driver`.",
}


@dataclass(frozen=True)
class Capabilities:
    """All that planning knows of a device. Half storage is not listed: every device has it."""

    kind: str
    compute_units: int
    max_group_size: int
    local_memory: int
    fast_local_memory: bool
    vector_width: int
    max_allocation: int
    memory: int
    unified_memory: bool
    image_size: tuple[int, int] | None
    prefers_images: bool
    half_arithmetic: bool
    double: bool
    exact_division: bool
    cuda_capability: tuple[int, int] | None
    flush_every: int = 0
    """How many launches may be enqueued before they are flushed, if the driver starts none by itself."""
    cuts_loops: bool = False
    """llvmpipe is a CPU that acts as a GPU, and ends a work-item's loops after 65,535 turns."""

    @classmethod
    def of(cls, device: cl.Device) -> Capabilities:
        kind = next((name for flag, name in _KINDS.items() if device.type & flag), "other")
        extensions = device.extensions.split()
        described = f"{device.name} {device.version}"  # Adreno may name itself only in its version
        nvidia = "cl_nv_device_attribute_query" in extensions
        mobile = any(name in described for name in ("Mali", "Adreno", "PowerVR"))
        return cls(
            kind=kind,
            compute_units=device.max_compute_units,
            max_group_size=min(device.max_work_group_size, device.max_work_item_sizes[0]),
            local_memory=device.local_mem_size,
            # LOCAL_MEM_TYPE cannot tell: rusticl always reports global memory.
            fast_local_memory=kind != "cpu" and not mobile,
            vector_width=min(max(device.native_vector_width_float, 4), 16) if kind == "cpu" else 4,
            max_allocation=device.max_mem_alloc_size,
            memory=device.global_mem_size,
            unified_memory=bool(device.host_unified_memory),
            image_size=(device.image2d_max_width, device.image2d_max_height) if device.image_support else None,
            prefers_images="Adreno" in described,
            half_arithmetic="cl_khr_fp16" in extensions and _halves_overflow_to_infinity(device),
            double="cl_khr_fp64" in extensions,
            exact_division=bool(device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT),
            cuda_capability=(device.compute_capability_major_nv, device.compute_capability_minor_nv)
            if nvidia
            else None,
            flush_every=16 if mobile else 0,
            cuts_loops="llvmpipe" in described,
        )


def _halves_overflow_to_infinity(device: cl.Device) -> bool:
    """OpenCL also allows halves that stop at their largest value. ROCm's do not, but it reports nothing of them."""
    wanted = cl.device_fp_config.INF_NAN | cl.device_fp_config.ROUND_TO_NEAREST
    return device.half_fp_config & wanted == wanted or device.half_fp_config == 0


@dataclass(frozen=True)
class Device:
    handle: cl.Device = field(repr=False)
    name: str
    platform: str
    driver: str
    capabilities: Capabilities = field(repr=False)

    @classmethod
    def of(cls, handle: cl.Device) -> Device:
        # Some drivers keep one version number for years, and show their build only in another string.
        driver = " / ".join((handle.driver_version, handle.version, handle.platform.version))
        return cls(handle, handle.name.strip(), handle.platform.name, driver, Capabilities.of(handle))

    @property
    def kind(self) -> str:
        return self.capabilities.kind

    @property
    def identity(self) -> str:
        """What compiled programs and tuning results are valid for."""
        return f"{self.name} / {self.driver}"


_owner: int | None = None
"""The process that first used OpenCL."""


def is_forked() -> bool:
    return _owner is not None and _owner != os.getpid()


def check_not_forked() -> None:
    """A driver's threads do not survive a fork, so a child that calls it hangs."""
    global _owner
    if _owner is None:
        _owner = os.getpid()
    elif is_forked():
        raise DeviceError(
            "OpenCL cannot be used in a process that was forked after its parent used it. Start workers with "
            "multiprocessing.get_context('spawn'), or fork before the first Session is made"
        )


def devices() -> list[Device]:
    """Every OpenCL device, best first."""
    check_not_forked()
    return list(_discover())


@cache
def _discover() -> tuple[Device, ...]:
    try:
        platforms = cl.get_platforms()
    except cl.LogicError:  # how the loader says that there is no driver
        return ()
    by_platform = {}
    for platform in platforms:
        try:
            found = [Device.of(handle) for handle in platform.get_devices() if handle.available]
        except cl.Error as error:  # a driver whose hardware is gone must not hide the others
            log.warning("skipping an OpenCL platform: %s", error)
            continue
        # One driver may be registered twice. Like devices within a platform stay apart.
        by_platform[platform.name, tuple(device.identity for device in found)] = found
    return tuple(sorted((device for found in by_platform.values() for device in found), key=_rank))


def _rank(device: Device) -> tuple[int, bool, int]:
    kinds = [*_KINDS.values(), "other"]
    return kinds.index(device.kind), device.capabilities.unified_memory, -device.capabilities.compute_units


DeviceChoice: TypeAlias = int | str | Device | cl.Device | None


def choose(wanted: DeviceChoice = None) -> Device:
    """The device of this index, kind or part of a name. The default is MNN_CL_DEVICE, or else the best one."""
    if isinstance(wanted, Device):
        return wanted
    if isinstance(wanted, cl.Device):
        return Device.of(wanted)
    if wanted is None:
        return choose(choose_many(None)[0])
    available, text = _available(), str(wanted).strip().lower()
    for index, device in enumerate(available):
        by_name = not text.isdigit() and text not in _KINDS.values()
        if text in (str(index), device.kind) or (by_name and text in f"{device.name} {device.platform}".lower()):
            return device
    listed = "; ".join(f"{index}: {device.name} ({device.kind})" for index, device in enumerate(available))
    raise DeviceError(f"no device matches {text!r}. The devices are {listed}")


DeviceChoices: TypeAlias = DeviceChoice | cl.CommandQueue | Sequence[DeviceChoice | cl.CommandQueue]


def choose_many(wanted: DeviceChoices = None) -> list[Device | cl.CommandQueue]:
    """One choice, a list of them, or "all". In text, commas separate the choices."""
    if wanted is None:
        wanted = os.environ.get("MNN_CL_DEVICE") or 0
    if isinstance(wanted, str) and wanted.strip().lower() == "all":
        return [*_available()]
    if isinstance(wanted, str) and not any(wanted.lower() in device.name.lower() for device in _available()):
        wanted = wanted.split(",")  # Mesa's names have commas in them
    listed = [wanted] if isinstance(wanted, str) or not isinstance(wanted, Sequence) else wanted
    if not listed:
        raise InputError("the list of devices is empty")
    return list(dict.fromkeys(each if isinstance(each, cl.CommandQueue) else choose(each) for each in listed))


def _available() -> list[Device]:
    if found := devices():
        return found
    raise DeviceError(f"no OpenCL device was found. {_INSTALL_HINTS.get(sys.platform, 'Install an OpenCL driver.')}")
