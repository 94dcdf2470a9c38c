"""A Ray cluster on loopback that lasts as long as this process. Its first node is the trainer's."""

import atexit
import contextlib
import functools
import os
import socket
import subprocess
import sys
import tempfile

import psutil


class Cluster:
    def __init__(self):
        self._folder = tempfile.TemporaryDirectory(dir="/tmp", prefix="r")  # short, for Ray's sockets
        os.environ.update(RAY_AUTH_TOKEN_PATH=f"{self._folder.name}/token", RAY_TMPDIR=self._folder.name)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.address, self.cpus, self._nodes = f"127.0.0.1:{port}", 0, []
        atexit.register(self._stop)
        self._start("--port", port, "--cpus", 0)

    def grown_to(self, cpus):
        """The address. The first two worker nodes have one CPU each, and a third has the rest."""
        assert cpus >= self.cpus, "the cases have to run in their order"
        while self.cpus < cpus:
            more = 1 if self.cpus < 2 else cpus - self.cpus
            self._start("--join", self.address, "--cpus", more)
            self.cpus += more
        return self.address

    @property
    def node_ids(self):
        return {node.pid for node in self._nodes}

    def workers(self):
        """The processes that run users' functions."""
        found = []
        for process in (each for pid in self.node_ids for each in psutil.Process(pid).children(True)):
            with contextlib.suppress(psutil.Error):
                found += [process] * " ".join(process.cmdline()).startswith("ray::Worker")
        return found

    def trainer_node_cpu_seconds(self):
        """Here that includes the cluster's control process."""
        top = psutil.Process(self._nodes[0].pid)
        return sum(sum(each.cpu_times()[:2]) for each in [top, *top.children(recursive=True)])

    def _start(self, *options):
        command = [
            sys.executable,
            "-m",
            "feedline.service.command",
            "--until-input-ends",
            "--store-mb",
            "400",
        ]
        node = subprocess.Popen(
            [*command, *map(str, options)], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self._nodes.append(node)
        assert any(line.startswith("Ready.") for line in node.stdout), "a node did not start"

    def _stop(self):
        for node in self._nodes:
            node.kill()
            node.wait()


cluster = functools.cache(Cluster)
