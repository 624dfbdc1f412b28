"""Taking samples in turns, until each median is certain enough or has had its time."""

import contextlib
import gc
from collections.abc import Iterator, Sequence

from warpfold_bench.spec.sweep import Settings
from warpfold_bench.timing.subject import Subject
from warpfold_bench.timing.timers import Timer

MIN_SAMPLES = 5
MIN_SAMPLES_FOR_PRECISION = 10
MAX_SAMPLES = 100
_MAX_TURN = 5
_MIN_TURNS = 2
_PATIENCE_S = 2.0  # a call this slow, such as a peer's on one busy cell, is not worth MIN_SAMPLES


def sample(timer: Timer, subjects: Sequence[Subject], settings: Settings) -> None:
    """Turns are short and their order rotates, so that drift in clocks or load falls on all subjects alike."""
    with _collector_paused():
        for subject in subjects:
            if not subject.latency_us:
                with subject.scope():
                    timer.calibrate(subject)
        rounds = 0
        while active := [subject for subject in subjects if subject.stop is None]:
            # Several turns each go to the timer at once, since starting CUPTI costs more than a turn.
            turns = []
            for _ in range(_MIN_TURNS):
                first, rounds = rounds % len(active), rounds + 1
                turns += [(subject, _turn_length(subject, settings)) for subject in active[first:] + active[:first]]
            timer.measure(turns)
            for subject in active:
                subject.stop = _reason_to_stop(subject, settings)


def _turn_length(subject: Subject, settings: Settings) -> int:
    affordable = settings.max_time * 1e6 / (2 * _MIN_TURNS * max(1.0, subject.latency_us))
    return max(1, min(_MAX_TURN, int(affordable)))


def _reason_to_stop(subject: Subject, settings: Settings) -> str | None:
    count = len(subject.samples_us)
    low, high = subject.interval_us
    if count >= MIN_SAMPLES_FOR_PRECISION and high - low <= 2 * settings.precision * subject.median_us:
        return "precision"
    if subject.spent_s >= settings.max_time and (count >= MIN_SAMPLES or subject.spent_s >= _PATIENCE_S):
        return "time"
    return "samples" if count >= MAX_SAMPLES else None


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
