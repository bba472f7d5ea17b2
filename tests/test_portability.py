"""The doctor, and the quick part of the checks for devices that we cannot run on."""

import shutil
from unittest.mock import patch

import cross_check
import numpy as np
import pytest
from models import check, random, single
from profiles import simulated

from mnn_cl import DeviceError, Session, doctor
from mnn_cl.geometry.scan import Scan


def examine_only(name):
    with patch.object(doctor, "cases", return_value=cross_check.chosen_cases([name])):
        return doctor.examine()


def test_the_doctor_reports_on_each_core_and_precision():
    report = examine_only("product")
    assert report.ok and report.driver in str(report)
    assert "ok      product, fp16 buffer, gemm_" in str(report)


def test_the_doctor_notices_a_wrong_result():
    with patch.object(Scan, "evaluate", lambda self, node, x, *others: x):
        report = examine_only("scan")
    assert not report.ok and "FAILED  scan, fp32 buffer: the result is off by" in str(report)


def test_the_doctor_reports_an_error_and_goes_on():
    with patch.object(Session, "__call__", side_effect=DeviceError("it hung")):
        report = doctor.examine()
    assert len(report.checks) > 20 and {check.problem for check in report.checks} == {"DeviceError: it hung"}


needs_oclgrind = pytest.mark.skipif(not cross_check.OCLGRIND_DRIVER.exists(), reason="Oclgrind is not installed")


@needs_oclgrind
@pytest.mark.parametrize(
    ("profile", "cases"),
    [("apple", ["product", "windows", "softmax and norm", "scan"]), ("cpu", ["regions", "product"])],
)
def test_oclgrind_finds_no_race_and_no_access_out_of_bounds(profile, cases):
    status, output, complaints = cross_check.under_oclgrind(
        [cross_check.__file__, "here", *cases, "--profile", profile]
    )
    assert (status, complaints) == (0, ""), output
    assert all(case in output for case in cases)


@needs_oclgrind
def test_oclgrind_would_complain():
    script = """import mnn_cl, pyopencl as cl
runtime = mnn_cl.Runtime()
kernel = runtime.kernel([], "beyond", prelude="kernel void beyond(global int *x) { x[1] = 0; }")
kernel(runtime.queue, (1,), (1,), buffer := cl.Buffer(runtime.context, cl.mem_flags.READ_WRITE, 4)).wait()"""
    assert "Invalid write" in cross_check.under_oclgrind(["-c", script])[2]


@pytest.mark.parametrize("vendor", cross_check.COMPILERS)
def test_kernels_compile_for_other_gpus(vendor):
    if not shutil.which(cross_check.COMPILERS[vendor].split()[0]):
        pytest.skip("its compiler is not installed")
    count, failures = cross_check.compile_for(vendor, ["convolutions", "attention", "sort"])
    assert count and not failures, failures[:1]


def test_a_driver_that_cuts_loops_short_gives_the_right_result_or_an_error():
    device = simulated("", cuts_loops=True)
    check(*single("MatMul", random(300, 700), random(700, 520)), device=device)
    window = single("MaxPool", np.arange(9e4, dtype=np.float32).reshape(1, 1, 300, 300), kernel_shape=[299, 299])
    if "llvmpipe" in device.name:
        with pytest.raises(DeviceError, match="needs longer loops than llvmpipe"):
            check(*window)
    else:
        check(*window, device=device)
