import tracemalloc

import pytest
from devices import ALL_DEVICES, KERNEL_DEVICES, Device
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def _use(name, monkeypatch):
    monkeypatch.setenv("WARPFOLD_EMULATE", "1" if name == "emulator" else "0")
    device = Device(name)
    yield device
    device.check_guards()


@pytest.fixture(params=ALL_DEVICES)
def device(request, monkeypatch):
    yield from _use(request.param, monkeypatch)


@pytest.fixture(params=KERNEL_DEVICES)
def kernel_device(request, monkeypatch):
    yield from _use(request.param, monkeypatch)


@pytest.fixture
def cpu(monkeypatch):
    yield from _use("cpu", monkeypatch)


@pytest.fixture
def peak_memory():
    """Gives the most bytes that a call had allocated at once."""

    def measure(call):
        tracemalloc.start()
        try:
            call()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    return measure
