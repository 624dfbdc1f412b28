"""`warpfold tune`."""

from warpfold_bench.commands.options import CaseFlags, MeasureFlags, flag_groups
from warpfold_bench.commands.sweep import RunFlags, exit_on_failure, run_from_flags


@flag_groups
def tune(cases: CaseFlags, measure: MeasureFlags, run: RunFlags) -> None:
    """Try the planner's other candidates, and show what each gains over its choice."""
    from rich.console import Console

    from warpfold_bench.engine.tuning import tuning_report

    runs = run_from_flags(cases, measure, run, ["variants"])
    for rows in runs:
        Console().print(tuning_report(rows))
    exit_on_failure(runs)
