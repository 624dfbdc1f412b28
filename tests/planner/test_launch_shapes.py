"""The planner's choice for every case that an H100 has timed. Run this file as a script to record them again.

A change that moves a line here changes a measured speed, so it needs a measurement or an estimate beside it.
"""

from pathlib import Path

import warpfold_bench
from warpfold_bench.impls.plans import plan_for

RECORD = Path(__file__).with_name("launch-shapes.tsv")
RUNS = Path(__file__).parents[2] / "results/reference/h100-80gb-hbm3-sm90"


def launch_shapes():
    rows = warpfold_bench.load(RUNS).drop_duplicates("key").sort_values("key")
    for _, row in rows.iterrows():
        plan = plan_for(warpfold_bench.Case.from_row(row), "h100")
        launches = " ".join(f"{one.grid[0]}x{one.grid[1]}/{one.threads}/{one.shared_bytes}" for one in plan.launches)
        yield f"{row['key']}\t{plan.sku}\t{launches}\t{plan.workspace_size}"


def test_measured_cases_keep_their_launch_shapes():
    recorded = RECORD.read_text(encoding="utf-8").splitlines()
    assert [pair for pair in zip(recorded, launch_shapes(), strict=True) if pair[0] != pair[1]] == []


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in launch_shapes()), encoding="utf-8")
