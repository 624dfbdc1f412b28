import pytest

from warpfold_bench.devices.detect import has_compiler, has_nvidia_gpu


@pytest.fixture
def needs_compiler():
    if not has_compiler():
        pytest.skip("the emulator needs a C++ compiler")


@pytest.fixture
def needs_gpu():
    if not has_nvidia_gpu():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture
def needs_machine_code(needs_compiler):
    pytest.importorskip("cuda.bindings")
