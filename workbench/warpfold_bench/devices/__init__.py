"""Where cases run. `Device` is all that the rest of the workbench knows of the hardware."""

from warpfold_bench.devices.detect import open_device
from warpfold_bench.devices.device import Device

__all__ = ["Device", "open_device"]
