"""How fast the device can move bytes at all, by the timer that the cases will have."""

import statistics
from dataclasses import replace
from functools import partial

from warpfold_bench.devices import Device
from warpfold_bench.spec.sweep import Settings
from warpfold_bench.store.schema import Ceilings
from warpfold_bench.timing.sampling import sample
from warpfold_bench.timing.subject import Subject
from warpfold_bench.timing.timers import Timer

_SECONDS_A_SIZE = 0.02


def measure_ceilings(device: Device, timer: Timer) -> Ceilings:
    sizes = device.ceiling_sizes
    buffer = device.xp.arange(sizes[-1] // 4, dtype="uint32").view("uint8")  # not zeros, which can move faster
    subjects = {
        "read": [Subject(partial(device.read, buffer[:size])) for size in sizes],
        "copy": [Subject(partial(device.copy, buffer[size // 2 : size], buffer[: size // 2])) for size in sizes],
    }
    sample(timer, [*subjects["read"], *subjects["copy"]], replace(Settings(), max_time=_SECONDS_A_SIZE))
    # A CPU is shared with other programs, which can only slow a sample down.
    typical = min if device.info.kind == "cpu" else statistics.median
    times = {kind: [typical(subject.samples_us) for subject in each] for kind, each in subjects.items()}
    # Fewer bytes never need longer, so where noise says that they do, a larger size's time stands.
    return {kind: [[size, round(min(each[at:]), 3)] for at, size in enumerate(sizes)] for kind, each in times.items()}
