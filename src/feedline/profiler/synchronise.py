"""Waits for accelerators, whose calls return before their work is done."""

from __future__ import annotations

import sys


def synchronise() -> None:
    """Only frameworks that the program has imported and started are asked."""
    if (torch := sys.modules.get("torch")) is not None:
        for device in (torch.cuda, torch.xpu):
            if device.is_initialized():
                device.synchronize()
        if torch.backends.mps.is_available():
            torch.mps.synchronize()
    if (jax := sys.modules.get("jax")) is not None:
        # A step need not return what it computes.
        for array in jax.live_arrays():
            if not array.is_deleted():
                array.block_until_ready()
    if (tf := sys.modules.get("tensorflow")) is not None and tf.config.list_physical_devices("GPU"):
        tf.test.experimental.sync_devices()
