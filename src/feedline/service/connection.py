"""Makes this process a Ray driver. A driver needs a node on its machine, and starts one if need be."""

from __future__ import annotations

import logging
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
from typing import Any

from feedline.service import command, node, settings
from feedline.service.errors import ServiceError

# Most results pass it by, and few of the others stay in it.
_OWN_STORE_MB = 1024


class Connection:
    def __init__(self, address: str) -> None:
        self.ray: Any = settings.import_ray()
        self._own_node: subprocess.Popen[str] | None = None
        self._is_ours = not self.ray.is_initialized()
        if self._is_ours:
            self._attach(address)
        self.address: str = self.ray.get_runtime_context().gcs_address
        self.node_id: str = self.ray.get_runtime_context().get_node_id()

    def check_is(self, address: str) -> None:
        if address not in ("auto", self.address) and settings.reach(address)[0] != self.address:
            raise ServiceError(
                f"this process is connected to the cluster at {self.address}, so it cannot use {address}. "
                'To use the cluster that it has, write distribute("auto").'
            )

    def close(self) -> None:
        if self._is_ours:
            self.ray.shutdown()
        if self._own_node is not None:
            self._own_node.communicate()

    def _attach(self, address: str) -> None:
        folder = None
        if address != "auto":
            address, _ = settings.reach(address)
            folder = node.node_on_this_machine(address) or self._start_own_node(address)
        handler = signal.getsignal(signal.SIGTERM)
        try:
            self.ray.init(address, _temp_dir=folder, logging_level=logging.ERROR)
        except ConnectionError as error:
            raise ServiceError(f"cannot connect to the cluster at {address}: {error}") from error
        finally:
            # Ray puts in its own, and the script's may be what saves a checkpoint on preemption.
            if handler is not None and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, handler)

    def _start_own_node(self, address: str) -> str | None:
        name = node.OWN_NODE_PREFIX + secrets.token_hex(4)
        options = ["--join", address, "--cpus", "0", "--store-mb", str(_OWN_STORE_MB), "--name", name]
        with tempfile.TemporaryFile("w+") as errors:
            # In a session of its own, so that it outlasts a Ctrl-C that the script handles.
            process = subprocess.Popen(
                [sys.executable, "-m", command.__name__, "--until-input-ends", *options],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                start_new_session=True,
            )
            if not any(line.startswith(command.READY) for line in process.stdout or ()):
                process.communicate()
                errors.seek(0)
                raise ServiceError(f"this machine could not join the cluster at {address}:\n{errors.read()}")
        self._own_node = process
        return node.node_on_this_machine(address, name)
