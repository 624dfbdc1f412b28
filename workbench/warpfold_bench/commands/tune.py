from warpfold_bench.commands.options import CaseFlags, MeasureFlags, flag_groups
from warpfold_bench.commands.sweep import RunFlags, run_from_flags


@flag_groups
def tune(cases: CaseFlags, measure: MeasureFlags, run: RunFlags) -> None:
    """Try the planner's other candidates, and show what each gains over its choice."""
    run_from_flags(cases, measure, run, ["variants"])
