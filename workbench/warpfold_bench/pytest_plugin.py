"""The `kernel_benchmark` fixture. pytest loads this module at every start, so it imports nothing heavy."""

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from warpfold_bench.engine.bench import Bench
    from warpfold_bench.engine.fixture import KernelBenchmark


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("warpfold", "the kernel_benchmark fixture")
    group.addoption("--warpfold-device", help="cuda, cuda:N or cpu. Default: a GPU if there is one.")
    group.addoption("--warpfold-timer", help="On a GPU: events (default) or cupti.")
    group.addoption("--warpfold-cache", help="cold (default) or warm.")


@pytest.fixture(scope="session")
def kernel_bench(pytestconfig: pytest.Config) -> "Bench":
    """The device and the timer behind `kernel_benchmark`."""
    from warpfold_bench.engine.fixture import open_bench

    return open_bench(**{key: pytestconfig.getoption(f"warpfold_{key}") for key in ("device", "timer", "cache")})


@pytest.fixture
def kernel_benchmark(request: pytest.FixtureRequest, kernel_bench: "Bench") -> "KernelBenchmark":
    """pytest-benchmark's `benchmark`, fed with device times and tagged with SKUs. Do not ask for both."""
    from warpfold_bench.engine.fixture import KernelBenchmark, VirtualClock

    if "benchmark" in request.fixturenames:
        pytest.fail("use kernel_benchmark in place of benchmark, not beside it", pytrace=False)
    clock = VirtualClock()
    marker = request.node.get_closest_marker("benchmark")
    options = {**(marker.kwargs if marker else {}), "timer": clock.now}
    request.node.add_marker(pytest.mark.benchmark(**options), append=False)
    return KernelBenchmark(request.getfixturevalue("benchmark"), clock, kernel_bench)
