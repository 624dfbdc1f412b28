"""One or several instructions, bound to a dtype and composed into the single `Op` that a kernel runs."""

from functools import cached_property, lru_cache
from typing import Any

from warpfold.dtypes import CUDA_NAMES, DType
from warpfold.families.reductions import catalog
from warpfold.families.reductions.adapters import dropping, or_else, result_of_nothing
from warpfold.families.reductions.instruction import Instruction, declarations, hashed_op_code
from warpfold.ops import ReduceKind, ReduceToOp, ReductionOp
from warpfold.space import round_up

# Every output is a kernel parameter and every accumulator takes registers and shared memory.
MAX_FUSED_OPS = 24
MAX_ACCUMULATOR_BYTES = 512


def instruction_for(op: Any, correction: float = 1.0) -> Instruction:
    if isinstance(op, Instruction):
        return op
    if isinstance(op, ReductionOp):
        return catalog.OF_REDUCTION_OP[op]
    name = op.name.lower() if isinstance(op, ReduceKind | ReduceToOp) else op
    if not isinstance(name, str):
        raise TypeError(f"op must be a name, an enum member, an Instruction or a tuple of them, not {op!r}")
    if name in ("var", "std"):
        return catalog.variance(name, correction)
    if name == "trace":
        raise ValueError("op: trace reads only the diagonal, so it cannot share a pass with other ops")
    if name not in catalog.INSTRUCTIONS:
        raise ValueError(f"op: {name!r} is not one of {', '.join(catalog.OP_NAMES)}")
    return catalog.INSTRUCTIONS[name]


class Operation:
    def __init__(
        self,
        instructions: tuple[Instruction, ...],
        dtype: DType,
        drops: bool = False,
        stored: tuple[DType, ...] | None = None,
        may_be_empty: bool = False,
        skips: bool = False,
    ) -> None:
        """If it `drops`, it leaves out the values that `at.keeps` denies, and counts the others. Then, or if sets
        `may_be_empty`, every op has a result over no values. Results are rounded to the dtypes in `stored`. If it only
        `skips`, it leaves such values out too, and the kernel counts."""
        if not 0 < len(instructions) <= MAX_FUSED_OPS:
            raise ValueError(f"op must name between 1 and {MAX_FUSED_OPS} reductions, not {len(instructions)}")
        for instruction in instructions:
            if dtype not in instruction.dtypes:
                raise TypeError(f"x: {instruction.name} is not defined for {dtype}")
        self.instructions, self.dtype, self.drops, self._skips = instructions, dtype, drops, drops or skips
        self.name = "+".join(instruction.name for instruction in instructions)
        self.op_code = instructions[0].op_code if len(instructions) == 1 else hashed_op_code(self.name)
        self.output_dtypes = stored or tuple(instruction.output_type(dtype) for instruction in instructions)
        self.results_of_nothing = [
            result_of_nothing(one, dtype) if drops or may_be_empty else None for one in instructions
        ]
        self.accumulator_dtype = max((one.accumulator_type(dtype) for one in instructions), key=lambda t: t.itemsize)
        self.needs_coordinates = any(one.needs_coordinates for one in instructions)
        self.skips_copies = all(one.keeps_first or not one.needs_coordinates for one in instructions)
        # Stopping would cut the count short, and a user's instruction may read that.
        self.stops_early = all(one.stops_early and (one.blockwise is not None or not drops) for one in instructions)
        self._groups = self._share_accumulators()
        self._bytes = {wide: self._measure(8 if wide else 4) for wide in (False, True)}
        if self._bytes[True] > MAX_ACCUMULATOR_BYTES:
            raise ValueError(f"op: accumulators of {self._bytes[True]} bytes pass the limit of {MAX_ACCUMULATOR_BYTES}")

    def accumulator_bytes(self, wide: bool) -> int:
        return self._bytes[wide]

    def _share_accumulators(self) -> dict[int, list[int]]:
        """For each instruction that has an accumulator, the others that read theirs from it."""

        def can_read(reader: Instruction, owner: Instruction) -> bool:
            built_in = reader.blockwise is not None and owner.blockwise is not None
            return reader is owner or (built_in and owner.name in catalog.READS_FROM.get(reader.name, ()))

        groups: dict[int, list[int]] = {}
        ops = self.instructions
        for i in sorted(range(len(ops)), key=lambda i: len(catalog.READS_FROM.get(ops[i].name, ()))):
            owner = next((owner for owner in groups if can_read(ops[i], ops[owner])), None)
            if owner is None:
                groups[i] = []
            else:
                groups[owner].append(i)
        return groups

    def _measure(self, index_bytes: int) -> int:
        sizes = [catalog.accumulator_bytes(self.instructions[owner], self.dtype, index_bytes) for owner in self._groups]
        aligned = self.accumulator_dtype.itemsize >= 8 or index_bytes == 8 or any(size == 16 for size in sizes)
        sizes += [index_bytes] * self.drops
        return sizes[0] if len(sizes) == 1 else sum(round_up(size, 8 if aligned else 4) for size in sizes)

    def _adapted(self, i: int) -> str:
        one = self.instructions[i]
        struct = one.struct_name(self.dtype)
        struct = or_else(dropping(struct, one, self.dtype) if self._skips else struct, self.results_of_nothing[i])
        is_rounded = self.output_dtypes[i] != one.output_type(self.dtype)
        return f"StoredAs<{struct}, {CUDA_NAMES[self.output_dtypes[i]]}>" if is_rounded else struct

    @cached_property
    def parameters(self) -> dict[str, float]:
        return {f"parameter{i}": float(one.parameter) for i, one in enumerate(self.instructions)}

    @cached_property
    def definitions(self) -> str:
        """CUDA that defines T and Op, and lists the output pointers in call order and in Op's."""
        own = [one.struct_name(self.dtype) for one in self.instructions]
        outputs = [one.output_type(self.dtype) for one in self.instructions]
        structs = [f"Numbered<{self._adapted(i)}, {i}>" for i in range(len(own))]
        composed = ""
        for owner, readers in self._groups.items():
            group = structs[owner]
            for reader in readers:
                group = f"Sharing<{group}, {structs[reader]}>"
            composed = f"Both<{composed}, {group}>" if composed else group
        in_op_order = [i for owner, readers in self._groups.items() for i in (owner, *readers)]
        return "\n".join(
            [
                '#include "instructions/adapters.cuh"',
                '#include "instructions/compose.cuh"',
                f"using T = {CUDA_NAMES[self.dtype]};",
                *declarations((one, self.dtype) for one in self.instructions),
                f"using Op = Counted<{composed}>;" if self.drops else f"using Op = {composed};",
                *(
                    f"static_assert(is_same<{struct}::Output, {CUDA_NAMES[output]}>, "
                    f'"{one.name}: the struct\'s Output must be {CUDA_NAMES[output]}, as output_dtype says");'
                    for one, struct, output in zip(self.instructions, own, outputs, strict=True)
                ),
                "#define OUTPUT_PARAMETERS " + ", ".join(f"void* output{i}" for i in range(len(structs))),
                "#define OUTPUT_POINTERS " + ", ".join(f"output{i}" for i in in_op_order),
                "#define SETTINGS " + ", ".join(f"p.{name}" for name in self.parameters),
            ]
        )


operation_of = lru_cache(maxsize=1024)(Operation)
