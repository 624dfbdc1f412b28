"""Making a case's arrays, on the device that will use them."""

from warpfold_bench.inputs.operands import Operands, make_operands

__all__ = ["Operands", "make_operands"]
