"""What softmax, the norms, the loss and their gradients should give. Each bound is derived in docs/measuring.md."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import ml_dtypes

from warpfold_bench.arrays import Array, bits, module_of, numpy_dtype, widen
from warpfold_bench.check.arithmetic import accumulator_eps, finite_or, pairwise, reduce_rows, total_of
from warpfold_bench.spec.views import Shape

_MOST_SQUARABLE_EXPONENT = 400


class Bounded(NamedTuple):
    value: Array
    bound: Array


def widened(array: Array) -> Array:
    return widen(bits(array).reshape(-1).view(array.dtype)).reshape(array.shape)


@dataclass(frozen=True)
class Along:
    """Reductions of float64 arrays over some axes, which they keep, for a case of `dtype`."""

    shape: Shape
    axes: Shape
    dtype: str

    @property
    def length(self) -> int:
        return math.prod(self.shape[axis] for axis in self.axes)

    @property
    def eps(self) -> float:
        return accumulator_eps(self.dtype)

    @property
    def gamma(self) -> float:
        return (math.log2(self.length) + 16) * self.eps

    def total(self, terms: Array) -> Array:
        return self._kept(total_of(self._rows(terms), reduce_rows, compensated=self.dtype == "float64"))

    def mean(self, terms: Array) -> Array:
        return self.total(terms) / self.length

    def greatest(self, values: Array) -> Array:
        return self._kept(pairwise(module_of(values).maximum, self._rows(values)))

    def sum_of(self, terms: Bounded) -> Bounded:
        return Bounded(self.total(terms.value), self.total(terms.bound + self.gamma * abs(terms.value)))

    def _rows(self, array: Array) -> Array:
        order = [axis for axis in range(len(self.shape)) if axis not in self.axes] + list(self.axes)
        return module_of(array).broadcast_to(array, self.shape).transpose(order).reshape(-1, self.length)

    def _kept(self, flat: Array) -> Array:
        return flat.reshape([1 if axis in self.axes else extent for axis, extent in enumerate(self.shape)])


def log_softmax(sets: Along, x: Array) -> Bounded:
    xp, top = module_of(x), sets.greatest(x)
    terms = xp.exp(x - top)
    total = sets.total(terms)
    exponent_error = 2 * sets.eps * finite_or(abs(x) + abs(top), 0.0)
    value = (x - top) - xp.log(total)
    total_error = sets.gamma + sets.total(terms * exponent_error) / total
    return Bounded(value, total_error + exponent_error + 2 * sets.eps * finite_or(abs(value), 0.0))


def softmax(sets: Along, x: Array) -> Bounded:
    return _exp(log_softmax(sets, x))


def softmax_gradient(sets: Along, x: Array, dy: Array) -> Bounded:
    y, error = _as_stored(softmax(sets, x), sets.dtype)
    pull = sets.sum_of(Bounded(y * dy, error * abs(dy)))
    rest = dy - pull.value
    bound = error * abs(rest) + (y + error) * (pull.bound + 2 * sets.eps * (abs(dy) + abs(pull.value)))
    return Bounded(y * rest, bound)


def log_softmax_gradient(sets: Along, x: Array, dy: Array) -> Bounded:
    share, error = _exp(_as_stored(log_softmax(sets, x), sets.dtype))
    pull = sets.sum_of(Bounded(dy, 0.0))
    return Bounded(dy - share * pull.value, error * abs(pull.value) + (share + error) * pull.bound + sets.eps * abs(dy))


class Standardised(NamedTuple):
    value: Array
    bound: Array
    gain: Array
    """One over the spread."""
    gain_error: Array
    """Relative."""


def standardised(sets: Along, x: Array, eps: float, *, centres: bool) -> Standardised:
    xp = module_of(x)
    exponent = xp.frexp(sets.greatest(finite_or(abs(x), 0.0)))[1]
    unit = xp.exp2(xp.maximum(exponent - _MOST_SQUARABLE_EXPONENT, 0).astype("float64"))
    x = x / unit
    deviations = x - sets.mean(x) if centres else x
    gain = 1 / xp.hypot(xp.sqrt(sets.mean(deviations * deviations)), math.sqrt(eps) / unit)
    mean_error = sets.gamma * xp.sqrt(sets.mean(x * x)) * gain if centres else 0.0
    value, gain_error = deviations * gain, sets.gamma + mean_error
    return Standardised(value, mean_error + gain_error * abs(value), gain / unit, gain_error)


def standardised_by(sets: Along, x: Array, mean: Array, variance: Array) -> Standardised:
    """Both terms may be scaled before they are subtracted."""
    gain, gain_error = 1 / module_of(x).sqrt(variance), 4 * sets.eps
    return Standardised((x - mean) * gain, 2 * gain_error * (abs(x) + abs(mean)) * gain, gain, gain_error)


def affine_gradients(uses: Along, unit: Standardised, dy: Array) -> list[Bounded]:
    """Of the weight and the bias, which are the same all along `uses`."""
    return [uses.sum_of(Bounded(dy * unit.value, abs(dy) * unit.bound)), uses.sum_of(Bounded(dy, 0.0))]


def norm(sets: Along, unit: Standardised, weight: Array = 1.0, bias: Array = 0.0) -> Bounded:
    scaled = unit.value * weight
    return Bounded(scaled + bias, unit.bound * abs(weight) + 2 * sets.eps * (abs(scaled) + abs(bias)))


def norm_gradient(sets: Along, unit: Standardised, pulled: Array, *, centres: bool) -> Bounded:
    """Of x. `pulled` is dy times the weight."""
    plain = sets.sum_of(Bounded(pulled, 0.0)) if centres else Bounded(0.0, 0.0)
    along = sets.sum_of(Bounded(pulled * unit.value, abs(pulled) * unit.bound))
    size = abs(pulled) + (abs(plain.value) + abs(unit.value * along.value)) / sets.length
    inherited = (plain.bound + unit.bound * abs(along.value) + abs(unit.value) * along.bound) / sets.length
    value = pulled - (plain.value + unit.value * along.value) / sets.length
    return Bounded(value * unit.gain, (inherited + (unit.gain_error + 4 * sets.eps) * size) * unit.gain)


def is_target(sets: Along, target: Array) -> Array:
    """A target out of range names no class."""
    (axis,), xp = sets.axes, module_of(target)
    classes = xp.arange(sets.length).reshape(-1, *[1] * (len(sets.shape) - axis - 1))
    return xp.expand_dims(target.astype("int64"), axis) == classes


def losses(sets: Along, logits: Array, is_own: Array, smoothing: float) -> Bounded:
    """For each set, with its axis kept; 0 where it has no target."""
    xp, logs = module_of(logits), log_softmax(sets, logits)
    value, bound = ((1 - smoothing) * sets.total(xp.where(is_own, part, 0.0)) for part in logs)
    if smoothing:
        every = sets.sum_of(logs)
        value = value + smoothing * every.value / sets.length
        bound = bound + smoothing * (every.bound / sets.length + sets.gamma * sets.mean(abs(logits)))
    counts = sets.greatest(is_own)
    return Bounded(xp.where(counts, -value, 0.0), xp.where(counts, bound, 0.0))


def loss_gradient(sets: Along, logits: Array, is_own: Array, smoothing: float, scale: Array) -> Bounded:
    xp, (share, error) = module_of(logits), softmax(sets, logits)
    wanted, counts = is_own * (1 - smoothing) + smoothing / sets.length, sets.greatest(is_own)
    value, bound = (share - wanted) * scale, (error + 4 * sets.eps * (share + wanted)) * abs(scale)
    return Bounded(xp.where(counts, value, 0.0), xp.where(counts, bound, 0.0))


def _exp(logs: Bounded) -> Bounded:
    xp = module_of(logs.value)
    value = xp.exp(logs.value)
    return Bounded(value, xp.exp(xp.minimum(logs.value + logs.bound, 1.0)) * -xp.expm1(-logs.bound))


def _as_stored(result: Bounded, dtype: str) -> Bounded:
    """A gradient may start from the forward result, which has been rounded."""
    limits = ml_dtypes.finfo(numpy_dtype(dtype))
    rounding = float(limits.eps) / 2 * finite_or(abs(result.value), 0.0) + float(limits.smallest_subnormal)
    return Bounded(result.value, result.bound + rounding)
