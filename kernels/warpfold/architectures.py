"""What a planner knows of a GPU."""

from typing import NamedTuple

KIB, MIB = 1 << 10, 1 << 20


class DeviceSpec(NamedTuple):
    """What a planner knows of a GPU."""

    name: str
    arch: str
    sm_count: int
    l2_bytes: int
    shared_bytes: int  # the most that one block can have
    peak_bytes_per_second: float  # from the data sheet, not measured
    threads_per_sm: int = 2048


_GPUS = {
    "h100": DeviceSpec("H100 80GB HBM3", "sm_90", 132, 50 * MIB, 227 * KIB, 3.35e12),
    "h200": DeviceSpec("H200", "sm_90", 132, 60 * MIB, 227 * KIB, 4.8e12),
    "t4": DeviceSpec("T4", "sm_75", 40, 4 * MIB, 64 * KIB, 0.32e12, 1024),
    "a100": DeviceSpec("A100 80GB SXM", "sm_80", 108, 40 * MIB, 163 * KIB, 2.039e12),
    "rtx3090": DeviceSpec("GeForce RTX 3090", "sm_86", 82, 6 * MIB, 99 * KIB, 0.936e12, 1536),
    "rtx4090": DeviceSpec("GeForce RTX 4090", "sm_89", 128, 72 * MIB, 99 * KIB, 1.008e12, 1536),
    "b200": DeviceSpec("B200", "sm_100", 148, 126 * MIB, 227 * KIB, 8e12),
    "rtx5090": DeviceSpec("GeForce RTX 5090", "sm_120", 170, 96 * MIB, 99 * KIB, 1.792e12, 1536),
}

# By GPU name, and by architecture, for which the first GPU listed stands.
ARCHITECTURES: dict[str, DeviceSpec] = _GPUS | {spec.arch: spec for spec in reversed(_GPUS.values())}
