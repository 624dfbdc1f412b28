// The Operator of a floating-point product. It is too large for an atomic, so products are sorted or serial.
#pragma once
#include "instructions/product.cuh"

struct RangeSafeProduct {
    using Product = FloatProduct<double, double, double>;
    using Value = Product::Accumulator;

    static INLINE Value identity() { return Product::null_accumulator(); }
    static INLINE Value apply(Value a, Value b) { return Product::fuse_accumulators(a, b); }
    static INLINE double value_of(Value product) { return Product::to_output(product, {}); }

    static INLINE Value of(double factor) {
        int exponent = 0;
        const double fraction = Product::fraction_of(factor, exponent);
        return {fraction, exponent};
    }
};
