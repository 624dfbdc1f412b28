from pathlib import Path

import warpfold_bench
from warpfold_bench.store import read_header, resolve_runs

REFERENCE = Path(__file__).parents[3] / "results" / "reference"


def test_every_reference_run_opens_whole():
    for run in resolve_runs(REFERENCE):
        assert len(warpfold_bench.load(run)) == read_header(run).planned_rows
