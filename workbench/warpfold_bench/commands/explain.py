from typing import Annotated

import typer

from warpfold_bench.commands.options import CaseFlags, flag_groups
from warpfold_bench.commands.viewing import named_sweep

_MOST_CASES = 32


@flag_groups
def explain(
    cases: CaseFlags,
    device: Annotated[
        str | None,
        typer.Option(
            "--device",
            "--arch",
            metavar="DEVICE",
            help="cuda, cpu, or a GPU that need not be here: h100, sm_80, … Default: this GPU, else h100.",
        ),
    ] = None,
    variant: Annotated[str | None, typer.Option(help="Pin one of the candidates that `tune` lists.")] = None,
    source: Annotated[bool, typer.Option("--source", help="Print only the CUDA source.")] = False,
) -> None:
    """Say how warpfold runs a case, and why. It needs no GPU."""
    from warpfold_bench.errors import UsageError
    from warpfold_bench.profiling.attributes import plan_case
    from warpfold_bench.views.estimate import estimate_line
    from warpfold_bench.views.kernels import explanation
    from warpfold_bench.views.terminal import make_console, print_blocks

    plans = {case: plan_case(case, device, variant) for case in named_sweep(cases, _MOST_CASES).cases}
    if not source:
        print_blocks(
            make_console(),
            (explanation(case, planned, estimate_line(case, planned, variant)) for case, planned in plans.items()),
        )
    elif sources := dict.fromkeys(filter(None, (planned.plan.source for planned in plans.values()))):
        typer.echo("\n".join(sources))
    else:
        raise UsageError("this plan launches no CUDA kernel, so it has no source")
