"""Takes the doctor's kernels, in each core, storage and precision, to a simulator and to compilers for other GPUs.

python tests/cross_check.py oclgrind    # bounds and races
python tests/cross_check.py amd         # clang, for RDNA 2
python tests/cross_check.py intel       # ocloc, for Xe-LP
"""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import pyopencl as cl
from profiles import PROFILES, enforced, isolated, simulated

from mnn_cl import Session, doctor
from mnn_cl.executions.planner import Planner
from mnn_cl.formats.graph import Model

OCLGRIND_DRIVER = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
COMPILERS = {
    "amd": "clang-15 -x cl -cl-std=CL1.2 -D__IMAGE_SUPPORT__ -target amdgcn-amd-amdhsa -mcpu=gfx1030 -nogpulib -O3 -S "
    "kernel.cl",
    "intel": "ocloc compile -q -device tgllp -file kernel.cl",
}


def chosen_cases(names):
    """By default, all but the large one, which would take a simulator hours."""
    return [case for case in doctor.cases() if (case.name in names if names else case.name != "large product")]


def under_oclgrind(arguments, uninitialised=False):
    """Runs Python with Oclgrind as its device. Gives the exit status, the output, and what Oclgrind complained of."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "oclgrind.icd").write_text(f"{OCLGRIND_DRIVER}\n")
        log = Path(folder, "log")
        environment = {
            "OCL_ICD_VENDORS": folder,
            "MNN_CL_CACHE_DIR": folder,
            "MNN_CL_DEVICE": "oclgrind",
            "OCLGRIND_LOG": str(log),
            "OCLGRIND_MAX_ERRORS": os.environ.get("OCLGRIND_MAX_ERRORS", "20"),
            "OCLGRIND_DATA_RACES": "1",
            "OCLGRIND_UNINITIALIZED": str(int(uninitialised)),
            # Oclgrind 21.10 does not know all that LLVM leaves when it inlines, nor does that check when it optimises.
            "OCLGRIND_BUILD_OPTIONS": "-cl-opt-disable -Dalways_inline=noinline" if uninitialised else "-Drestrict=",
        }
        done = subprocess.run(
            [sys.executable, *arguments], env=os.environ | environment, text=True, stdout=subprocess.PIPE
        )
        return done.returncode, done.stdout, log.read_text() if log.exists() else ""


@contextmanager
def _keeping_memory():
    """When Oclgrind hands out a freed address again, it remembers what was uninitialised there."""
    kept = []

    def keeping(create):
        return lambda *arguments, **options: kept.append(create(*arguments, **options)) or kept[-1]

    with patch.multiple(cl, Buffer=keeping(cl.Buffer), create_image=keeping(cl.create_image)):
        yield


def run_cases(profile, names, images):
    device, checks = simulated(profile) if images else simulated(profile, image_size=None), []
    with enforced(), isolated(), _keeping_memory():
        for case in chosen_cases(names):
            for settings in case.settings(device):
                for check in case.check(device, *settings):
                    print(f"{check.name}: {check.problem or 'ok'}", flush=True)
                    checks.append(check)
    return not any(check.problem for check in checks)


class _Described(Exception):
    """Ends a run before anything is built."""


def sources(profile, names):
    """The text of each kernel, with the name of its case."""
    device, found = simulated(profile), {}

    def describe(planner, job):
        for launch in job.launches():
            found[launch.code.source] = f"{case.name}, {launch.title}"
        return []

    with patch.object(Planner, "build", describe), patch.object(Planner, "bind", side_effect=_Described):
        for case in chosen_cases(names):
            for storage, precision in case.settings(device):
                cores = doctor.EachCore()
                while cores.turn < cores.turns:
                    with suppress(_Described):
                        Session(Model(case.graph), device, precision, storage, tune=cores)(case.x)
                    cores.turn += 1
    return found


def compile_for(vendor, names=()):
    """How many kernels there are, and the compiler's message for each one that fails."""
    kernels, failures = sources(vendor, names), []
    for source, name in kernels.items():
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "kernel.cl").write_text(source)
            done = subprocess.run(COMPILERS[vendor].split(), cwd=folder, capture_output=True, text=True)
        if done.returncode:
            failures.append(f"{name}:\n{done.stdout}{done.stderr}")
    return len(kernels), failures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("where", choices=["oclgrind", "here", *COMPILERS])
    parser.add_argument("cases", nargs="*", help="names from the doctor's report; all by default")
    parser.add_argument("--profile", default="apple", choices=PROFILES)
    parser.add_argument("--uninitialised", action="store_true", help="follow such values too, in buffers; slow")
    arguments = parser.parse_args()
    if arguments.where == "here":
        # Oclgrind does not follow values through images. There, the NaN that each starts with shows such a read.
        sys.exit(not run_cases(arguments.profile, arguments.cases, images=not arguments.uninitialised))
    if arguments.where == "oclgrind":
        status, output, complaints = under_oclgrind([__file__, "here", *sys.argv[2:]], arguments.uninitialised)
        print(output + (complaints or "Oclgrind has no complaint"))
        sys.exit(status or bool(complaints))
    count, failures = compile_for(arguments.where, arguments.cases)
    print(*failures, f"{count - len(failures)} of {count} kernels compile", sep="\n")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
