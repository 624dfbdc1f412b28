import re
from functools import partial
from importlib import metadata

import pynvml
import pytest
from made_up_runs import contest, warpfold, write

from warpfold_bench.installing import install_command
from warpfold_bench.profiling import doctor, ncu
from warpfold_bench.workloads import all_ops


def test_list_names_everything(tmp_path):
    path = write(tmp_path, contest(), planned_rows=12)
    listed = warpfold("list", "--dir", tmp_path, columns=300).output
    first_words = {line.split()[0] for line in listed.splitlines() if line.strip()}
    assert first_words >= {*all_ops(), "bfloat16", "transposed", "zipf", "quick", "torch-compile", "h100,", str(path)}
    assert "9 of 12" in listed


def test_list_takes_one_topic(tmp_path):
    assert "bf16" in warpfold("list", "dtypes").output and "bf16" not in warpfold("list", "implementations").output
    assert "warpfold sweep" in warpfold("list", "runs", "--dir", tmp_path).output
    assert "did you mean 'presets'" in warpfold("list", "preset").output


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """A machine with the given driver (an NVML error code, or its CUDA version) and packages."""

    def set_up(driver, packages=()):
        def start():
            if driver < 1000:
                raise pynvml.NVMLError(driver)

        answers = {
            "nvmlShutdown": None,
            "nvmlDeviceGetCount": 2,
            "nvmlDeviceGetHandleByIndex": None,
            "nvmlDeviceGetName": "NVIDIA H100 80GB HBM3",
            "nvmlSystemGetDriverVersion": "580.178.04",
            "nvmlSystemGetCudaDriverVersion": driver,
        }
        for name, answer in answers.items():
            monkeypatch.setattr(pynvml, name, lambda *_, answer=answer: answer)
        monkeypatch.setattr(pynvml, "nvmlInit", start)
        monkeypatch.setattr(doctor, "has_nvidia_gpu", lambda: driver >= 1000)
        for package in packages:
            name, version, *needs = f"{package} 99".split() if " " not in package else package.split(" ")
            record = tmp_path / f"{name.replace('-', '_')}-{version}.dist-info"
            record.mkdir()
            lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {need}" for need in needs)]
            (record / "METADATA").write_text("\n".join(lines))
        monkeypatch.setattr(metadata, "distributions", partial(metadata.distributions, path=[str(tmp_path)]))
        monkeypatch.setattr(ncu, "find_ncu", lambda: None)

    return set_up


@pytest.mark.parametrize(
    ("driver", "packages", "status", "pattern"),
    [
        (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, (), 0, r"absent +Driver.*absent +CuPy.*absent +ncu.*Install Nsight"),
        (pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, (), 1, r"broken +Driver.*Reboot"),
        (11080, (), 1, r"broken +Driver.*CUDA 12 or later"),
        (13000, (), 1, r"2 × NVIDIA H100.*broken +CuPy +not installed.*\[cuda13].*broken +NVRTC"),
        (12040, ("cupy-cuda12x", "cupy-cuda13x"), 1, r"overwrite each other.*pip uninstall.*\[cuda12]"),
        (12040, ("cupy-cuda13x",), 1, r"built for CUDA 13, and the driver has CUDA 12"),
        (13000, ("cupy-cuda12x",), 1, r"NVRTC +not installed.*\[cuda12]"),
        (
            pynvml.NVML_ERROR_LIBRARY_NOT_FOUND,
            ("warpfold 1 numpy>=2.1 rich>=13.9 pytest>=8;extra=='test'", "numpy 1.26.4", "rich 13.10", "pytest 7"),
            1,
            r"driver\.?[^\n]*\n[^\n]*\nbroken +Versions +numpy 1.26.4 is too old[^\n]*\n.*'numpy>=2.1' *\nabsent +CuPy",
        ),
    ],
)
def test_doctor_gives_each_fault_its_remedy(machine, driver, packages, status, pattern):
    machine(driver, packages)
    result = warpfold("doctor", columns=300)
    assert result.exit_code == status and re.search(pattern, result.output, re.DOTALL)


@pytest.mark.parametrize(
    ("source", "pattern"),
    [
        ("__version__ = '9.9'", r"ok +PyTorch +9\.9"),
        ("raise OSError('libcudnn.so is missing')", r"broken +PyTorch +OSError: libcudnn.so is missing"),
        ("import os; os._exit(139)", r"broken +PyTorch +exit status 139"),
    ],
)
def test_doctor_really_imports_a_peer_and_survives_it(machine, tmp_path, monkeypatch, source, pattern):
    machine(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, ("torch",))
    (tmp_path / "torch.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert re.search(pattern, warpfold("doctor").output)


def test_doctor_sees_counters_that_are_kept_for_root(machine, tmp_path, monkeypatch):
    machine(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)
    (tmp_path / "params").write_text("RmProfilingAdminOnly: 1\n")
    monkeypatch.setattr(doctor, "DRIVER_PARAMETERS", tmp_path / "params")
    monkeypatch.setattr(ncu, "find_ncu", lambda: "true")
    monkeypatch.setattr(doctor.os, "geteuid", lambda: 1000)
    assert "NVreg_RestrictProfilingToAdminUsers=0" in warpfold("doctor", columns=300).output


@pytest.mark.parametrize(
    ("driver", "packages", "wanted"),
    [
        (12, (), "'.[cuda12]'"),
        (14, (), "'.[cuda13]'"),
        (13, ("cupy-cuda12x", "torch 2.11.0+cu130"), "'.[cuda12]' torch"),
        (13, ("torch 2.10.0 nvidia-cuda-nvrtc-cu12==12.8.93",), "'.[cuda12]' torch"),
        (13, ("torch 2.10.0+cu128",), "'.[cuda12]' torch"),
        (13, ("torch 2.13.0+cpu",), "'.[cuda13]' torch"),
        (13, ("cupy",), ". cuda-bindings"),
    ],
)
def test_an_install_goes_by_cupy_then_pytorch_then_the_driver(machine, driver, packages, wanted):
    machine(driver * 1000, packages)
    assert install_command(driver).startswith(f"pip install {wanted} (")
