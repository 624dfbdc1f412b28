import typer


def doctor() -> None:
    """Check the driver, CuPy, NVRTC, the peers and ncu, and say how to mend each.

    Exits with 1 if something that is installed, or that this machine's GPU needs, does not work.
    """
    from warpfold_bench.profiling.doctor import examine
    from warpfold_bench.views.machine import finding_view
    from warpfold_bench.views.terminal import make_console

    console, broken = make_console(), False
    for finding in examine():
        console.print(finding_view(finding))
        broken |= finding.state == "broken"
    raise typer.Exit(int(broken))
