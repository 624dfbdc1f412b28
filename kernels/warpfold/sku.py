"""Names for the kernel that a plan picked, and what it promises."""

from typing import NamedTuple

from warpfold.dtypes import DType


class KernelSku(NamedTuple):
    """Names the kernel that a plan picked."""

    family: str
    op: str
    op_code: int
    element_dtype: str
    accumulator_dtype: str
    output_dtype: str
    traversal: str
    variant: str
    architecture: str
    backend: str

    def __str__(self) -> str:
        dtypes = ".".join(map(_short, (self.element_dtype, self.accumulator_dtype, self.output_dtype)))
        return f"{self.family}/{self.op}/{dtypes}/{self.variant}/{self.architecture}/{self.backend}"


class Precision(NamedTuple):
    """How a plan accumulates, and whether its bits repeat."""

    accumulator_dtype: DType
    deterministic: bool  # the same bits on every run with the same device, layout and variant


def _short(dtype_names: str) -> str:
    return dtype_names.replace("float", "f").replace("uint", "u").replace("int", "i")
