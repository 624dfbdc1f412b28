"""NumPy, CuPy and a workload's reference: the peers that need nothing but the device's arrays."""

from collections.abc import Mapping

from warpfold_bench.devices import Device
from warpfold_bench.errors import Unsupported
from warpfold_bench.impls.plain import arguments_for, form_runnable
from warpfold_bench.impls.runnable import Runnable
from warpfold_bench.inputs.operands import Operands
from warpfold_bench.spec.case import Case
from warpfold_bench.workloads.lookup import op_of
from warpfold_bench.workloads.op import Form


def forms(impl: str, case: Case, device: Device) -> Mapping[str, Form]:
    if case.deterministic and impl == "cupy":
        raise Unsupported("CuPy has no deterministic mode")
    op = op_of(case)
    if not op.offers(impl):
        raise Unsupported(f"{impl} does not have {op.name}")
    return op.forms(impl, case, device.xp)


def bind(impl: str, form: Form, case: Case, stored: Operands, device: Device) -> Runnable:
    tensors = op_of(case).takes_tensors
    return form_runnable(form, arguments_for(stored, device, tensors=tensors), stored, device, tensors=tensors)
