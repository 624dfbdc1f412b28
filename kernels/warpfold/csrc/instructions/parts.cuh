// Instructions that run a real one twice: on the parts of complex values, and on values and their weights.
#pragma once
#include "core/complex.cuh"
#include "instructions/compose.cuh"

template <class Instruction> struct Twice : Both<Instruction, Instruction> {
    template <int N, class Value, class At>
    static INLINE void take(typename Instruction::Accumulator& accumulator, Value value, At at) {
        decltype(value(0)) batch[N];
        UNROLL
        for (int k = 0; k < N; ++k) batch[k] = value(k);
        Instruction::reduce(accumulator, batch, at);
    }
};

// How the results of the two parts make one.
enum class Join { COMPLEX, SUM, HYPOT };

template <class Instruction, Join How> struct ByParts : Twice<Instruction> {
    using F = typename Instruction::Output;
    using Output = If<How == Join::COMPLEX, Complex<F>, F>;

    template <int N, class At>
    static INLINE void reduce(typename ByParts::Accumulator& parts, const Complex<F> (&batch)[N], At at) {
        ByParts::template take<N>(parts.first, [&](int k) { return batch[k].real; }, at);
        ByParts::template take<N>(parts.second, [&](int k) { return batch[k].imag; }, at);
    }

    template <class Parts> static INLINE Output to_output(Parts parts, Context context) {
        const F a = Instruction::to_output(parts.first, context), b = Instruction::to_output(parts.second, context);
        if constexpr (How == Join::COMPLEX) return {a, b};
        else return How == Join::SUM || a != a || b != b ? a + b : hypot(a, b);  // to hypot, inf outweighs NaN
    }
};

// The sum of values that are already weighted, over the sum of their weights. NaN if that is zero.
template <class Sum> struct Weighted : Twice<Sum> {
    using Output = typename Sum::Output;

    template <class T, int N, class At>
    static INLINE void reduce(typename Weighted::Accumulator& sums, const T (&batch)[N], At at) {
        Sum::reduce(sums.first, batch, at);
        Weighted::template take<N>(sums.second, [&](int k) { return at.weight(k); }, at);
    }

    static INLINE Output to_output(typename Weighted::Accumulator sums, Context context) {
        const Output weight = Sum::to_output(sums.second, context);
        return (weight == Output{} ? weight : Sum::to_output(sums.first, context)) / weight;
    }
};
