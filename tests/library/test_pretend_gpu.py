"""Runs the CUDA backends' own code where there is no GPU, on a stand-in for CuPy."""

import os
import re
import subprocess
import sys
from pathlib import Path

from devices import needs_compiler

HERE = Path(__file__).parent


@needs_compiler
def test_the_gpu_tests_pass_on_the_stand_in():
    files = ["test_streams.py", "test_reduce_calls.py", "test_index_hard_cases.py", "pretend_gpu/tensors_on_it.py"]
    chosen = "(cuda or test_streams or tensors_on_it) and not busy"
    result = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "no:cacheprovider",
            "-k",
            chosen,
            *(HERE / file for file in files),
        ],
        env={**os.environ, "PYTHONPATH": os.pathsep.join([str(HERE / "pretend_gpu"), *sys.path])},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-6000:]
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) > 40
