// Arithmetic on complex numbers. `conj`, `real` and `imag` take real numbers too, so that one formula serves both.
#pragma once
#include "core/arithmetic.cuh"

// Real<…> keeps the other operand out of deduction, so that it may be any number.
#define COMPLEX_OPERATOR(symbol, ...) template <class F> INLINE Complex<F> operator symbol(__VA_ARGS__)

COMPLEX_OPERATOR(-, Complex<F> a) { return {-a.real, -a.imag}; }
COMPLEX_OPERATOR(+, Complex<F> a, Complex<F> b) { return {a.real + b.real, a.imag + b.imag}; }
COMPLEX_OPERATOR(+, Complex<F> a, Real<F> b) { return {a.real + b, a.imag}; }
COMPLEX_OPERATOR(+, Real<F> a, Complex<F> b) { return b + a; }
COMPLEX_OPERATOR(-, Complex<F> a, Complex<F> b) { return a + -b; }
COMPLEX_OPERATOR(-, Complex<F> a, Real<F> b) { return a + -b; }
COMPLEX_OPERATOR(-, Real<F> a, Complex<F> b) { return a + -b; }
COMPLEX_OPERATOR(*, Complex<F> a, Real<F> b) { return {a.real * b, a.imag * b}; }
COMPLEX_OPERATOR(*, Real<F> a, Complex<F> b) { return b * a; }
COMPLEX_OPERATOR(*, Complex<F> a, Complex<F> b) {
    return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
}
COMPLEX_OPERATOR(/, Complex<F> a, Real<F> b) { return {a.real / b, a.imag / b}; }
// The divisor is brought near 1 first, so that its square stays in range.
COMPLEX_OPERATOR(/, Complex<F> a, Complex<F> b) {
    const F size = max(fabs(b.real), fabs(b.imag));
    const Complex<F> unit = b / size;
    return a / size * (Complex<F>{unit.real, -unit.imag} / (unit.real * unit.real + unit.imag * unit.imag));
}
COMPLEX_OPERATOR(/, Real<F> a, Complex<F> b) { return Complex<F>{a, 0} / b; }

template <class F> INLINE bool operator==(Complex<F> a, Complex<F> b) { return a.real == b.real && a.imag == b.imag; }
template <class F> INLINE bool operator!=(Complex<F> a, Complex<F> b) { return !(a == b); }

template <class A> INLINE A conj(A a) { return a; }
template <class A> INLINE A real(A a) { return a; }
template <class A> INLINE A imag(A) { return 0; }
template <class F> INLINE Complex<F> conj(Complex<F> a) { return {a.real, -a.imag}; }
template <class F> INLINE F real(Complex<F> a) { return a.real; }
template <class F> INLINE F imag(Complex<F> a) { return a.imag; }

// Not named abs, which would hide CUDA's own.
template <class A> INLINE auto magnitude(A a) {
    if constexpr (is_complex<A>) return hypot(a.real, a.imag);
    else return a < 0 ? -a : a;
}
