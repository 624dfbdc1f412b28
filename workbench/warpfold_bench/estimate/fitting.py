"""Fitting the model's constants to measured calls, and saying honestly how well that predicts others."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from warpfold_bench.estimate.model import PRIORS, Constants, Hardware, launch_time, unit_times
from warpfold_bench.estimate.work import Work

FOLDS = 5
_STEPS, _NUDGE = 60, 1e-4
# Errors beyond this share count ever less; and the cost of moving a constant by a factor of e, as such an error.
_TYPICAL_ERROR, _PRIOR_WEIGHT = 0.08, 0.06


@dataclass(frozen=True)
class Observation:
    """One case, however many runs measured it."""

    time_us: float
    launches: list[Work]


def predictor(seen: Sequence[Observation], gpu: Hardware) -> Callable[[Constants], np.ndarray]:
    work = Work(*np.array([launch for each in seen for launch in each.launches]).T)
    owners = np.repeat(np.arange(len(seen)), [len(each.launches) for each in seen])
    return lambda c: np.bincount(owners, launch_time(unit_times(work, c, gpu), c), len(seen))


def fit(seen: Sequence[Observation], gpu: Hardware) -> dict[str, float]:
    """Gauss-Newton on the logarithms of constants and times, reweighted for a Cauchy loss."""
    predict, measured = predictor(seen, gpu), np.log([each.time_us for each in seen])
    priors, moves = np.array(list(PRIORS.values()), float), np.zeros(len(PRIORS))

    def errors(moves: np.ndarray) -> np.ndarray:
        found: np.ndarray = np.log(predict(dict(zip(PRIORS, priors * np.exp(moves), strict=True)))) - measured
        return found

    for _ in range(_STEPS):
        now = errors(moves)
        slopes = np.transpose([(errors(moves + nudge) - now) / _NUDGE for nudge in _NUDGE * np.eye(len(moves))])
        weighted = slopes.T / (1 + (now / _TYPICAL_ERROR) ** 2)
        curvature = weighted @ slopes + _PRIOR_WEIGHT**2 * np.eye(len(moves))
        moves -= np.clip(np.linalg.solve(curvature, weighted @ now + _PRIOR_WEIGHT**2 * moves), -0.2, 0.2)
    return {name: float(f"{value:.4g}") for name, value in zip(PRIORS, priors * np.exp(moves), strict=True)}


def cross_validated(seen: Sequence[Observation], groups: Sequence[str], gpu: Hardware) -> np.ndarray:
    """Each case's time by a fit that saw no case of its group."""
    folds = np.array([zlib.crc32(group.encode()) % FOLDS for group in groups])
    predict, predicted = predictor(seen, gpu), np.zeros(len(seen))
    for fold in range(FOLDS):
        constants = fit([each for each, own in zip(seen, folds, strict=True) if own != fold], gpu)
        predicted[folds == fold] = predict(constants)[folds == fold]
    return predicted
