from warpfold_bench.commands.options import CaseFlags, MeasureFlags, flag_groups
from warpfold_bench.commands.sweep import Impls, RunFlags, run_from_flags


@flag_groups
def tune(cases: CaseFlags, measure: MeasureFlags, run: RunFlags, impl: Impls = None) -> None:
    """Try the planner's other candidates, or your kernel under each --param, and show what each gains."""
    run_from_flags(cases, measure, run, impl, tune=True)
