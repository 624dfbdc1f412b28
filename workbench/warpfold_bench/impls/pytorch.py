"""PyTorch, eager and compiled, and the libraries of kernels that work on its tensors."""

import importlib
import itertools
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch._functorch.config

from warpfold_bench.devices import Device
from warpfold_bench.errors import Unsupported
from warpfold_bench.impls.plain import form_runnable
from warpfold_bench.impls.runnable import Runnable
from warpfold_bench.impls.tensors import as_tensors
from warpfold_bench.inputs.operands import Operands
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.impls import SPECIALISTS
from warpfold_bench.workloads.lookup import op_of
from warpfold_bench.workloads.op import Form, Staged


def forms(impl: str, case: Case, device: Device) -> Mapping[str, Form]:
    if impl == "torch-compile" and case.deterministic:
        raise Unsupported("torch.compile has no deterministic mode of its own")
    if impl in SPECIALISTS:
        if not op_of(case).offers(impl):
            raise Unsupported(f"{impl} does not have {case.op}")
        return op_of(case).forms(impl, case, importlib.import_module(SPECIALISTS[impl]))
    offered = op_of(case).forms("torch", case, torch)
    return offered if impl == "torch" else dict(itertools.islice(offered.items(), 1))


def bind(impl: str, form: Form, case: Case, stored: Operands, device: Device) -> Runnable:
    arguments = as_tensors(stored, device)
    if impl == "torch-compile":
        # What eager mode refuses is unsupported, not an error of the compiler.
        form_runnable(form, arguments, stored, device).run()
        torch.compiler.reset()  # or, after a few shapes, it would fall back to eager mode in silence
        form = _compiled_stages(form) if isinstance(form, Staged) else _compiled(form)
    if case.deterministic:
        form = (
            replace(form, run=partial(_deterministically, form.run))
            if isinstance(form, Staged)
            else partial(_deterministically, form)
        )
    return form_runnable(form, arguments, stored, device, tensors=True)


def _compiled(eager: Callable[..., Any]) -> Callable[..., Any]:
    compiled: Callable[..., Any] = torch.compile(lambda *tensors: eager(*tensors), dynamic=False, fullgraph=True)
    return compiled


def _compiled_stages(form: Staged) -> Staged:
    """Compiling a forward pass compiles its gradient too."""
    torch._functorch.config.donated_buffer = False  # or the gradient could be taken only once
    return form.compiled(_compiled) if form.compiled else replace(form, prepare=_compiled(form.prepare))


def _deterministically(function: Callable[..., Any], *arguments: Any) -> Any:
    torch.utils.deterministic.fill_uninitialized_memory = False  # a debugging aid that the mode turns on
    torch.use_deterministic_algorithms(True)
    try:
        return function(*arguments)
    finally:
        torch.use_deterministic_algorithms(False)
