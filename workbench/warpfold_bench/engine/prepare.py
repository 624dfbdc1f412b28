"""One case as a plain call, for a profiler to wrap."""

from collections.abc import Callable

from warpfold_bench.devices import open_device
from warpfold_bench.errors import Unsupported, UsageError
from warpfold_bench.impls.registry import bind, is_refusal, resolve_impls
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.sweep import make_sweep
from warpfold_bench.workloads.lookup import op_of


def prepare_call(case: Case, impl: str = "warpfold", *, device: str = "auto", seed: int = 0) -> Callable[[], object]:
    """A call of no arguments on the case's inputs, in this process, inside an NVTX range named for the case.

    It has run once, so it is compiled, and the device is idle. It does not wait for its own work, except with JAX.
    Raises `Unsupported` if the implementation lacks the case.
    """
    sweep = make_sweep(case, impl=impl, device=device)
    opened = open_device(sweep.settings.device)
    names = resolve_impls(sweep.impls, opened.info.kind)
    if len(names) > 1 or names == ["variants"]:
        raise UsageError(f"{impl} is a group; name one implementation")
    try:
        run = bind(names[0], case, op_of(case).make(case, opened, seed), opened).run
        run()
    except Exception as error:
        if is_refusal(names[0], error):
            raise Unsupported(str(error)) from error
        raise
    opened.synchronize()
    label = case.label

    def call() -> object:
        with opened.annotate(label):
            return run()

    return call
