// A *draft* stands in for an instruction over a few thousand values at most, which can be read again. It takes them
// one at a time, so leaving one out costs nothing, and it has no guard against overflow, cancellation or NaN. If it
// `holds` at the end, it becomes the instruction's accumulator. If not, the instruction itself must take the values.
//
// The `pivot` is the first of the values, or for a draft that `is_centred`, any typical one. A row is a value's place.
#pragma once
#include "instructions/logsumexp.cuh"
#include "instructions/variance.cuh"

struct SumDraft {
    float total;

    static INLINE SumDraft before(float, u32) { return {-0.f}; }
    INLINE void take(bool keeps, float value, float, u32) { total = keeps ? total + value : total; }
    INLINE SumDraft operator+(SumDraft other) const { return {total + other.total}; }
    INLINE bool holds(float, u32) const { return is_finite(total); }
    template <class Locate> INLINE Compensated<float> accumulator(float, u32, Locate) const { return {total, 0}; }
};

template <class Operator> struct ExtremeDraft {
    using Value = typename Operator::Value;
    Value best;

    static INLINE ExtremeDraft before(Value, u32) { return {Operator::identity()}; }
    INLINE void take(bool keeps, Value value, Value, u32) { best = where(keeps, Operator::apply(best, value), best); }
    INLINE ExtremeDraft operator+(ExtremeDraft other) const { return {Operator::apply(best, other.best)}; }
    INLINE bool holds(Value, u32) const { return true; }
    template <class Locate> INLINE Value accumulator(Value, u32, Locate) const { return best; }
};

template <class T, class Operator> struct ArgExtremeDraft {
    using Value = typename Operator::Value;
    Value best;
    u32 row;

    static INLINE ArgExtremeDraft before(Value pivot, u32 its_row) { return {pivot, its_row}; }
    INLINE void take(bool keeps, Value value, Value, u32 its_row) {
        const Value better = where(keeps, Operator::apply(best, value), best);
        row = better != best ? its_row : row;
        best = better;
    }
    INLINE ArgExtremeDraft operator+(ArgExtremeDraft other) const {
        const Value better = Operator::apply(best, other.best);
        return {better, best != better || (other.best == better && other.row < row) ? other.row : row};
    }
    INLINE bool holds(Value, u32) const { return best == best; }
    template <class Locate>
    INLINE typename ArgExtreme<T, Operator>::Accumulator accumulator(Value, u32, Locate locate) const {
        return {best, locate(row)};
    }
};

// The next two are for halves, whose results can spare some of a float's digits.

// Of the deviations from the pivot.
template <class T, bool TakesRoot> struct VarianceDraft {
    float sum, squares;

    static INLINE VarianceDraft before(float, u32) { return {-0.f, -0.f}; }
    INLINE void take(bool keeps, float value, float pivot, u32) {
        const float deviation = keeps ? value - pivot : 0;
        sum += deviation, squares = fma(deviation, deviation, squares);
    }
    INLINE VarianceDraft operator+(VarianceDraft other) const { return {sum + other.sum, squares + other.squares}; }
    INLINE float mean(u32 count) const { return sum * quick_inverse(float(count)); }
    INLINE float spread(u32 count) const { return fma(-sum, mean(count), squares); }

    // Little over four bits have cancelled, and the range will last through any merge. Squares that underflow matter
    // only to a root.
    INLINE bool holds(float pivot, u32 count) const {
        const bool is_tiny = TakesRoot && Unit<T>::SCALES && squares < 0x1p-100f && fabs(pivot) < 0x1p-40f;
        return (20 * spread(count) >= squares) & (fma(pivot, pivot, squares) < 0x1p60f) & !is_tiny;
    }
    template <class Locate> INLINE FloatMoments<T> accumulator(float pivot, u32 count, Locate) const {
        return {float(count), {pivot, mean(count)}, {spread(count), 0}, {1}};
    }
};

template <class Draft> constexpr bool is_centred = false;
template <class T, bool TakesRoot> constexpr bool is_centred<VarianceDraft<T, TakesRoot>> = true;

// For a softmax, with no shift.
template <class T> struct ExponentialsDraft : SumDraft {
    static INLINE ExponentialsDraft before(float, u32) { return {}; }
    INLINE void take(bool keeps, float value, float, u32) { total = where(keeps, total + quick_exp(value), total); }
    INLINE ExponentialsDraft operator+(ExponentialsDraft other) const { return {{total + other.total}}; }
    INLINE bool holds(float, u32) const { return (total > 0x1p-80f) & (total < 0x1p80f); }
    template <class Locate> INLINE typename LogSumExp<T>::Accumulator accumulator(float, u32, Locate) const {
        return {__logf(total), {1, 0}};
    }
};

// Never called: the type that it gives is the instruction's draft.
template <class T, class Out> SumDraft draft_of(FloatSum<T, float, Out>*);
template <class T, class Operator, class Out> ExtremeDraft<Operator> draft_of(Combined<T, Operator, Out>*);
template <class T, class Operator> ArgExtremeDraft<T, Operator> draft_of(ArgExtreme<T, Operator>*);
template <class T, bool TakesRoot> VarianceDraft<T, TakesRoot> draft_of(Variance<T, TakesRoot>*);
template <class T> ExponentialsDraft<T> draft_of(LogSumExp<T>*);
