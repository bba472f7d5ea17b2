"""Run ONNX and MNN neural networks on any OpenCL device."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import cpu_driver
from .errors import DeviceError, Error, InputError, ModelError, OutOfMemory, UnsupportedOperator
from .version import __version__ as __version__

if TYPE_CHECKING:
    from .device import Device, devices
    from .inference_session import InferenceSession
    from .runtime import Runtime
    from .session import Session
    from .tuning import Tuner

__all__ = [
    "Device",
    "DeviceError",
    "Error",
    "InferenceSession",
    "InputError",
    "ModelError",
    "OutOfMemory",
    "Runtime",
    "Session",
    "Tuner",
    "UnsupportedOperator",
    "devices",
]

# numpy, pyopencl and the operators are imported when one of these is first used.
_MODULES = {
    "Device": ".device",
    "InferenceSession": ".inference_session",
    "Runtime": ".runtime",
    "Session": ".session",
    "Tuner": ".tuning",
    "devices": ".device",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return [*globals(), *_MODULES]


cpu_driver.register()
