"""Starts one Ray node, and finds this machine's. All use of Ray's private modules is in this file.

`ray start` will not do: it cannot join a cluster on loopback, and it always starts the usage reporter.
"""

from __future__ import annotations

import contextlib
import os
import secrets
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from feedline.service import settings
from feedline.service.errors import ServiceError

# A node that one trainer started for itself, and that ends with it.
OWN_NODE_PREFIX = "feedline-trainer-"
TOKEN_ADVICE = (
    "Copy ~/.ray/auth_token from the cluster's first machine to this one, or point RAY_AUTH_TOKEN_PATH at a "
    "copy. For a cluster that runs without a token, set RAY_AUTH_MODE=disabled."
)

_FIXED_PORTS = (
    "node_manager_port",
    "object_manager_port",
    "runtime_env_agent_port",
)
# Only `ray[default]` has this agent. Given its ports without it, Ray complains on every trainer.
_AGENT_PORTS = ("metrics_agent_port", "metrics_export_port", "dashboard_agent_listen_port")
# Ray allocates twice for each result that a worker sends. glibc would give it fresh pages every time.
_REUSED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}


class Running(NamedTuple):
    address: str
    ports: range
    node: Any


def token_path() -> Path:
    return Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token")


@contextlib.contextmanager
def first_node(host: str, port: int, cpus: int, store_bytes: int | None) -> Iterator[Running]:
    _check_free(host, port)
    if "RAY_AUTH_TOKEN" not in os.environ:
        _ensure_token()
    with _node(host, cpus, store_bytes, head=True, gcs_server_port=port) as running:
        yield running


@contextlib.contextmanager
def joined_node(
    address: str, host: str | None, cpus: int, store_bytes: int | None, name: str | None = None
) -> Iterator[Running]:
    address, own_ip = settings.reach(address)
    if host is not None:
        _check_free(host, 0)
    _log_in(address)
    with _node(host or own_ip, cpus, store_bytes, head=False, gcs_address=address, node_name=name) as running:
        yield running


def node_on_this_machine(address: str, name: str | None = None) -> str | None:
    """The folder of a node that a trainer here can attach to: the named one, or one that is nobody's own."""
    client = _log_in(address)
    from ray._private.services import find_node_ids

    here = find_node_ids()
    nodes = [
        node
        for node in client.get_all_node_info(timeout=10).values()
        if node.node_id.hex() in here
        and node.state == node.ALIVE
        and (node.node_name == name or not node.node_name.startswith(OWN_NODE_PREFIX))
    ]
    # The trainer ends with its node, so it takes the one that is least likely to go.
    nodes.sort(key=lambda node: (node.resources_total.get("CPU", 0), not node.is_head_node))
    return nodes[0].temp_dir if nodes else None


def _log_in(address: str) -> Any:
    """A client of the cluster, once token and versions are found right. Ray itself retries for minutes."""
    ray = settings.import_ray()
    from ray._common.usage.usage_lib import get_cluster_metadata
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
    from ray._private.utils import check_version_info

    try:
        ensure_token_if_auth_enabled(create_token_if_missing=False)
        client = ray._raylet.GcsClient(address=address)
        metadata = get_cluster_metadata(client)
    except ray.exceptions.AuthenticationError as error:
        problem = (
            "refused this machine's token" if _has_token() else "needs a token, and this machine has none"
        )
        raise ServiceError(f"the cluster at {address} {problem}. {TOKEN_ADVICE}") from error
    except (ray.exceptions.RayError, OSError) as error:
        raise ServiceError(f"{address} is open, but does not answer as a Ray cluster does") from error
    try:
        check_version_info(metadata, socket.gethostname())
    except RuntimeError as error:
        raise ServiceError(f"all machines need the same versions of Python and Ray. {error}") from None
    return client


def _has_token() -> bool:
    return "RAY_AUTH_TOKEN" in os.environ or token_path().exists()


def _ensure_token() -> None:
    path = token_path()
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError), open(path, "x", opener=_private) as file:
        file.write(secrets.token_hex(32))


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _try_listening(ip: str, port: int) -> None:
    socket.create_server((ip, port), family=socket.AF_INET6 if ":" in ip else socket.AF_INET).close()


def _check_free(host: str, port: int) -> None:
    try:
        _try_listening(host, port)
    except OSError as error:
        raise OSError(
            f"cannot listen on {settings.as_address(host, port)}: {os.strerror(error.errno or 0)}. --host "
            "must be an address of this machine, and --port must be free."
        ) from None


@contextlib.contextmanager
def _port_block(ip: str) -> Iterator[range]:
    """A block is taken by binding its first port, which the system frees however the process ends."""
    for number in range(settings.MOST_NODES):
        first = settings.FIRST_NODE_PORT + number * settings.PORTS_PER_NODE
        with socket.socket() as claim:
            try:
                claim.bind((settings.LOOPBACK, first))
                # The agents of a node that was killed keep their ports for a while.
                for port in range(first + 1, first + 1 + len(_FIXED_PORTS + _AGENT_PORTS)):
                    _try_listening(ip, port)
            except OSError:
                continue
            yield range(first, first + settings.PORTS_PER_NODE)
            return
    raise OSError(f"this machine runs {settings.MOST_NODES} nodes already")


@contextlib.contextmanager
def _without_cloud_lookup() -> Iterator[dict[str, str]]:
    """Ray asks cloud metadata addresses unless ~/ray_bootstrap_config.yaml exists, so it gets another home.

    Gives the variables that undo this for the workers, which need the user's credentials and caches.
    """
    real = {"HOME": str(Path.home())}
    if _has_token():
        os.environ["RAY_AUTH_TOKEN_PATH"] = str(token_path())
    with tempfile.TemporaryDirectory(prefix="feedline-home-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ["HOME"] = home
        try:
            yield real
        finally:
            os.environ.update(real)


@contextlib.contextmanager
def _node(ip: str, cpus: int, store_bytes: int | None, head: bool, **particular: Any) -> Iterator[Running]:
    if cpus:  # Ray's default would leave workers next to no CPU beside any other busy process
        os.environ.setdefault("RAY_worker_niceness", "0")
    settings.import_ray()
    from ray._common.utils import get_default_ray_temp_dir
    from ray._private.node import Node
    from ray._private.parameter import RayParams
    from ray._private.utils import get_dashboard_dependency_error

    class PlainNode(Node):  # type: ignore[misc]
        def start_api_server(self, **_: Any) -> None:
            """With no dashboard, that process only reports usage."""

    fixed = _FIXED_PORTS if get_dashboard_dependency_error() else _FIXED_PORTS + _AGENT_PORTS
    with _port_block(ip) as ports:
        with _without_cloud_lookup() as for_workers:
            params = RayParams(
                node_ip_address=ip,
                # A trainer tells the nodes on its machine apart by their folders.
                temp_dir=os.path.join(get_default_ray_temp_dir(), str(ports[0])),
                num_cpus=cpus,
                # Accelerators are the trainer's, and Ray asks a metadata address about any TPU that it finds.
                num_gpus=0,
                resources={"TPU": 0},
                object_store_memory=store_bytes,
                include_dashboard=False,
                include_log_monitor=cpus > 0,
                no_monitor=True,
                env_vars=for_workers | _REUSED_MEMORY,
                min_worker_port=ports[1 + len(fixed)],
                max_worker_port=ports[-1],
                **dict(zip(fixed, ports[1:])),
                **particular,
            )
            node = PlainNode(params, head=head, shutdown_at_exit=False, spawn_reaper=True)
        try:
            yield Running(node.gcs_address, ports, node)
        finally:
            node.kill_all_processes(check_alive=False, allow_graceful=True, wait=True)
