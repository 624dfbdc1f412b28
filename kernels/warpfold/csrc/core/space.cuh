// From a running number to offsets in several strided arrays. `Index` and `Offset` are 32 bits wide
// unless a count or a span needs 64; program.py fills these structs.
#pragma once
#include "core/types.cuh"

INLINE u32 multiply_high(u32 a, u32 b) { return __umulhi(a, b); }
INLINE u64 multiply_high(u64 a, u64 b) { return __umul64hi(a, b); }

// Division by multiply and shift, for numbers whose top bit is clear.
struct Divisor {
    Index value, magic, shift;

    INLINE Index quotient(Index number) const { return (multiply_high(number, magic) + number) >> u32(shift); }
    INLINE Index remainder(Index number) const { return number - quotient(number) * value; }
};

template <int Operands> struct Offsets {
    Offset of[Operands];

    INLINE Offset operator[](int operand) const { return of[operand]; }
    // Any further operands of `other` are left out.
    template <int More> INLINE Offsets operator+(Offsets<More> other) const {
        Offsets sum;
        UNROLL
        for (int k = 0; k < Operands; ++k) sum.of[k] = other.of[k] + of[k];
        return sum;
    }
};

// Axes are listed innermost first.
template <int Rank, int Operands> struct Space {
    static constexpr int RANK = Rank;
    Index count;
    Offsets<Operands> origin;
    Divisor sizes[Rank];
    Offsets<Operands> strides[Rank];

    INLINE Offsets<Operands> operator()(Index number) const {
        Offsets<Operands> offsets = origin;
        UNROLL
        for (int axis = 0; axis < Rank; ++axis) {
            const Index outer = axis + 1 < Rank ? sizes[axis].quotient(number) : 0;
            const Offset along = number - outer * sizes[axis].value;
            UNROLL
            for (int k = 0; k < Operands; ++k) offsets.of[k] += along * strides[axis][k];
            number = outer;
        }
        return offsets;
    }
};
