"""`feedline worker`: makes this machine a part of a cluster until it is stopped."""

from __future__ import annotations

import argparse
import os
import signal
import socket
import sys
import threading

from feedline.runtime.budgets import default_cores
from feedline.service import node, settings

READY = "Ready."
_SMALLEST_STORE_MB = 80  # Ray's limit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--join", metavar="ADDRESS", help="join the cluster that the first machine started")
    parser.add_argument(
        "--host",
        help="this machine's address as the others see it. Default: loopback, or with --join, the address "
        "from which it reaches the cluster",
    )
    parser.add_argument(
        "--port", type=int, default=settings.DEFAULT_PORT, help="the first machine's port (%(default)s)"
    )
    parser.add_argument("--cpus", type=int, help="the most workers to run here. Default: one for each core")
    parser.add_argument("--store-mb", type=int, help="memory for results in transit. Default: Ray's, 30%%")
    # For a node that a program starts, and that has to end with it, however it ends.
    parser.add_argument("--until-input-ends", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--name", help=argparse.SUPPRESS)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    if args.until_input_ends:
        threading.Thread(target=_stop_with_input, args=(stop,), daemon=True).start()
    try:
        _serve(args, stop)
    except (OSError, ValueError, RuntimeError, ModuleNotFoundError) as error:
        print(f"feedline worker: {error}", file=sys.stderr)
        return 1
    return 0


def _stop_with_input(stop: threading.Event) -> None:
    os.read(0, 1)
    stop.set()


def _serve(args: argparse.Namespace, stop: threading.Event) -> None:
    cpus = default_cores() if args.cpus is None else args.cpus
    if cpus < 0:
        raise ValueError(f"--cpus must be 0 or more, not {cpus}")
    if not 1024 <= args.port <= 65535:
        raise ValueError(f"--port must be from 1024 to 65535, not {args.port}")
    if args.store_mb is not None and args.store_mb < _SMALLEST_STORE_MB:
        raise ValueError(f"--store-mb must be {_SMALLEST_STORE_MB} or more, not {args.store_mb}")
    host, store = args.host and _ip_of(args.host), args.store_mb and args.store_mb << 20
    if args.join:
        starting = node.joined_node(args.join, host, cpus, store, args.name)
    else:
        starting = node.first_node(host or settings.LOOPBACK, args.port, cpus, store)
    with starting as running:
        print((_after_joining if args.join else _after_starting)(running, cpus), flush=True)
        print(f"{READY} Ctrl-C stops this machine's workers.", flush=True)
        while not stop.wait(0.5):
            # The agents are not needed, and some leave by themselves.
            if ended := {name for name, _ in running.node.dead_processes()} & {"raylet", "gcs_server"}:
                raise RuntimeError(
                    f"Ray's {ended.pop()} has ended, as it does when the first machine is gone. "
                    f"Its logs are in {running.node.get_logs_dir_path()}"
                )


def _ip_of(host: str) -> str:
    try:
        ip = host if ":" in host else socket.gethostbyname(host)
    except OSError as error:
        raise ValueError(f"--host {host} is not a known name or address: {error}") from None
    if ip in ("0.0.0.0", "::"):
        raise ValueError(f"--host must be the address at which the others reach this machine, not {host}")
    return ip


def _after_joining(running: node.Running, cpus: int) -> str:
    return f"Joined {running.address} with {cpus} CPUs, on TCP ports {running.ports[0]}-{running.ports[-1]}."


def _after_starting(running: node.Running, cpus: int) -> str:
    address, ports = running.address, running.ports
    host, port = settings.parse_address(address)
    token = "the value of RAY_AUTH_TOKEN" if "RAY_AUTH_TOKEN" in os.environ else node.token_path()
    copy = f"copy {token} to ~/.ray/auth_token"
    first, size = settings.FIRST_NODE_PORT, settings.PORTS_PER_NODE
    if settings.is_loopback(host):
        reach = "Only this machine can connect. For others, start again with --host THIS_MACHINES_ADDRESS."
    else:
        reach = "Traffic is not encrypted, and whoever has the token can run code: use a private network."
    return f"""Started a cluster at {address} with {cpus} CPUs.
{reach}

On each other worker machine, {copy}, and run:
    feedline worker --join {address}

On the trainer, {copy}, and write:
    ds = ds.distribute("{address}")

Open these TCP ports among all of the machines:
    here         {port} and {ports[0]}-{ports[-1]}
    elsewhere    {first}-{first + size - 1}, and the next {size} for each further trainer on one machine
"""


if __name__ == "__main__":
    own_parser = argparse.ArgumentParser()
    add_arguments(own_parser)
    sys.exit(run(own_parser.parse_args()))
