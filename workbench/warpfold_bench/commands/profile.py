from typing import Annotated

import typer

from warpfold_bench.commands.options import CaseFlags, Estimated, Texts, flag_groups
from warpfold_bench.commands.viewing import named_sweep
from warpfold_bench.errors import UsageError
from warpfold_bench.spec.impls import IMPL_GROUPS


@flag_groups
def profile(
    cases: CaseFlags,
    impl: Annotated[
        Texts,
        typer.Option(metavar="NAME", help="warpfold (default), cupy, torch, FILE.py:FUNCTION, … May be repeated."),
    ] = None,
    estimate: Estimated = None,
    device: Annotated[str | None, typer.Option(help="cuda, cuda:N, or cpu for timings alone.")] = None,
) -> None:
    """Run one case under Nsight Compute, and say what limits each kernel.

    Without ncu, or the right to use it, show what timings and kernel attributes tell.
    With --estimate, no GPU is needed, and the counts are by source line.
    """
    from warpfold_bench.views.profile import print_profile
    from warpfold_bench.views.terminal import make_console

    sweep = named_sweep(cases, 1, impl=impl or "warpfold", device=device or "auto", estimate=estimate)
    (case,) = sweep.cases
    if groups := [name for name in sweep.impls if name in IMPL_GROUPS]:
        raise UsageError(f"{groups[0]} is a group; name each implementation with an --impl of its own")
    console, succeeded = make_console(), True
    for number, name in enumerate(sweep.impls):
        console.line(min(number, 1))
        succeeded &= print_profile(console, case, name, sweep.settings)
    raise typer.Exit(0 if succeeded else 1)
