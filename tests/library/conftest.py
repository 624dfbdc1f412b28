import tracemalloc

import numpy as np
import pytest
from devices import ALL_DEVICES, KERNEL_DEVICES, MACHINE_CODE, Device
from hypothesis import HealthCheck, settings

import warpfold as wf
from warpfold import call, emulator
from warpfold.families.indexing import survey

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def _use(name, request):
    device, races = Device(name), not request.node.get_closest_marker("racy")
    with emulator.checking(races=races) if name == "emulator" and MACHINE_CODE else wf.emulating(name == "emulator"):
        yield device
    device.check_guards()


@pytest.fixture(params=ALL_DEVICES)
def device(request):
    yield from _use(request.param, request)


@pytest.fixture(params=KERNEL_DEVICES)
def kernel_device(request):
    yield from _use(request.param, request)


@pytest.fixture
def cpu(request):
    yield from _use("cpu", request)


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


@pytest.fixture
def shortcut_alone(monkeypatch):
    """Plans lose their last way, which would hide a survey that gave up."""
    whole = survey.in_turn
    monkeypatch.setattr(survey, "in_turn", lambda ways, last, count: whole(ways, last._replace(launches=()), count))
    call._calls.clear()
    yield
    call._calls.clear()


@pytest.fixture(autouse=True)
def same_draws_in_any_order(request):
    if hasattr(request.module, "RNG"):
        request.module.RNG = np.random.default_rng(0)
