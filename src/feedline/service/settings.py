"""Addresses, ports, and the environment that keeps Ray private. Ray reads it when it is imported."""

from __future__ import annotations

import os
import socket
from typing import Any, NamedTuple

from feedline.service.errors import ServiceError

DEFAULT_PORT = 6379
LOOPBACK = "127.0.0.1"
# Each node takes the first block of ports that no other node on its machine has.
FIRST_NODE_PORT, PORTS_PER_NODE, MOST_NODES = 21000, 500, 20

_CONNECT_SECONDS = 8

_PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Opting out still posts one report, so its address is a closed port.
    "RAY_USAGE_STATS_REPORT_URL": f"http://{LOOPBACK}:9/",
    # Otherwise Ray swaps 127.0.0.1 for a routable address, and listens on every interface.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
_DEFAULTS = {
    "RAY_AUTH_MODE": "token",
    # Otherwise any call after a shutdown starts a new cluster, with Ray's own settings.
    "RAY_ENABLE_AUTO_CONNECT": "0",
    # Functions travel as bytecode, which is the same in all patches of a Python version.
    "RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL": "minor",
    # A result up to this size goes straight to the trainer. Through the stores of two nodes, it would be
    # copied twice more, and take longer.
    "RAY_max_direct_call_object_size": str(32 << 20),
    "RAY_task_rpc_inlined_bytes_limit": str(64 << 20),
    "RAY_py_gcs_connect_timeout_s": "12",
    # Signals belong to the training script.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
}


class Cluster(NamedTuple):
    """The arguments of `distribute`."""

    address: str
    use_local: bool
    timeout: float


def import_ray() -> Any:
    os.environ.update(_DEFAULTS | dict(os.environ) | _PRIVATE)
    try:
        import ray
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("the data service needs Ray: pip install 'feedline[service]'") from error
    return ray


def parse_address(address: object) -> tuple[str, int]:
    if not isinstance(address, str):
        raise TypeError(f'the address must be text, as in "10.0.0.5:6379", not {type(address).__name__}')
    host, colon, port = address.strip().rpartition(":")
    if not colon:
        host, port = port, str(DEFAULT_PORT)
    if not host or "/" in host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise ValueError(
            f'the address must be the host and port of the first machine, as in "10.0.0.5:6379", '
            f"not {address!r}"
        )
    return host.strip("[]"), int(port)


def as_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(ip: str) -> bool:
    """For any other address, even 127.0.0.2, Ray listens on every interface."""
    return ip in (LOOPBACK, "::1")


def reach(address: str) -> tuple[str, str]:
    """The cluster's address in numbers, and this machine's IP address as the cluster sees it."""
    try:
        with socket.create_connection(parse_address(address), _CONNECT_SECONDS) as connection:
            return as_address(*connection.getpeername()[:2]), connection.getsockname()[0]
    except OSError as error:
        raise ServiceError(
            f"no cluster answers at {address} ({error}). Start one with `feedline worker`, use the address "
            "that it prints, and check that its ports are open."
        ) from None
