"""The CUDA that is generated for one launch of a stage: its lists of operands, and its formulas as functions."""

from collections.abc import Iterator

from warpfold.dtypes import BOOL, CUDA_NAMES, DType
from warpfold.families.maps.geometry import Geometry
from warpfold.families.maps.stage import Arrays, Formula, Output, Stage
from warpfold.families.reductions.instruction import declarations
from warpfold.map import operand_dtype


def definitions(arrays: Arrays, geometry: Geometry) -> str:
    layout = geometry.layout
    stage, dtypes = layout.stage, layout.stage.dtypes(arrays)
    terms = [stage.term_dtype(arrays, one) for one in stage.statistics]
    inputs, outputs, statistics = [], [], []
    functions: list[str] = []
    for k, (name, dtype, _, _, output) in enumerate(layout.operands):
        start = f"{CUDA_NAMES[dtype]}, {layout.access(k, geometry.width, geometry.peels)}"
        if output:
            outputs.append(f"X({k}, {start}, {_extent(output)})")
            functions += _function(f"output{k}", output.formula, dtype, stage, dtypes)
        else:
            inputs.append(f"X({k}, {name}_, {start}, {geometry.life(k)})")
    for i, (one, dtype) in enumerate(zip(stage.statistics, terms, strict=True)):
        statistics.append(f"X({i}, Of{i}::Type, {CUDA_NAMES[dtype]}, {str(one.only_marked).lower()})")
        named = [f"v.{name}_ = result{f'.of[{j}]' * (len(one.names) > 1)};" for j, name in enumerate(one.names)]
        struct = one.instruction.struct_name(dtype)
        functions += [
            f"struct Of{i} {{ using T = {CUDA_NAMES[dtype]}; using Type = {struct}; }};",
            f"template <class R> INLINE void name_statistic{i}(Values& v, R result) {{ {' '.join(named)} }}",
            *_function(f"term{i}", one.of, dtype, stage, dtypes),
        ]
    functions += _function("refusal", stage.refusal, BOOL, stage, dtypes) if stage.refusal else []
    sources = declarations((one.instruction, dtype) for one, dtype in zip(stage.statistics, terms, strict=True))
    for derived in stage.derived:
        functions += _function(f"derived_{derived.name}", derived, dtypes[derived.name], stage, dtypes)
    derivations = " ".join(f"v.{one.name}_ = derived_{one.name}(v);" for one in stage.derived)
    refused = "widen(refusal(v))" if stage.refusal else "false"
    members = " ".join(f"{CUDA_NAMES[dtype]} {name}_;" for name, dtype in dtypes.items() if name != "position")
    numbers = {"count": "p.count"} | {
        name: f"bit_cast<i64>(p.number_{name})" if isinstance(value, int) else f"p.number_{name}"
        for name, value in stage.numbers.items()
    }
    return "\n".join(
        [
            '#include "instructions/protocol.cuh"',
            *sources,
            f"struct Values {{ {members} Index position; }};",
            "template <class P> INLINE void name_numbers(Values& v, const P& p) { "
            + " ".join(f"v.{name}_ = {value};" for name, value in numbers.items())
            + " }",
            *functions,
            f"INLINE void derive(Values& v) {{ {derivations} }}",
            f"INLINE Index mark_of(const Values& v) {{ return {f'v.{stage.mark}_' if stage.mark else 0}; }}",
            f"INLINE bool is_refused(const Values& v) {{ return {refused}; }}",
            f"#define FOR_EACH_INPUT(X) {' '.join(inputs)}",
            f"#define FOR_EACH_OUTPUT(X) {' '.join(outputs)}",
            f"#define FOR_EACH_STATISTIC(X) {' '.join(statistics)}",
            f"#define LEAD_ARRAY arrays.array{layout.lead}",
        ]
    )


def _extent(output: Output) -> str:
    return ("SET" if output.per_set else "ELEMENT") + "_SUM" * output.summed


def _function(symbol: str, formula: Formula, result: DType, stage: Stage, dtypes: dict[str, DType]) -> Iterator[str]:
    def argument(name: str) -> str:
        if name == "position":
            return "v.position"
        wanted = operand_dtype(dtypes[name], stage.working)
        return f"widen(v.{name}_) != 0" if wanted == BOOL else f"convert<{CUDA_NAMES[wanted]}>(v.{name}_)"

    if isinstance(formula, str):
        value = f"convert<{CUDA_NAMES[result]}>({'i64(v.position)' if formula == 'position' else f'v.{formula}_'})"
    else:
        yield formula.definition(f"map_of_{symbol}", dtypes, stage.working, result)
        value = f"map_of_{symbol}({', '.join(map(argument, formula.operands))})"
    yield f"INLINE {CUDA_NAMES[result]} {symbol}(const Values& v) {{ return {value}; }}"
