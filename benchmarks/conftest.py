"""`make bench` runs these. Each group sets a figure beside the one that it is to be compared with."""

import pytest


@pytest.fixture
def on_gpu(kernel_bench):
    if kernel_bench.device.info.kind != "cuda":
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture
def on_cpu(kernel_bench):
    if kernel_bench.device.info.kind != "cpu":
        pytest.skip("pass --warpfold-device cpu")


@pytest.fixture
def group(kernel_benchmark):
    """Names the table in which this benchmark appears."""

    def name(title):
        kernel_benchmark.benchmark.group = title

    return name
