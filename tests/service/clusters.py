"""Clusters of `feedline worker` processes on loopback. The command keeps Ray from calling outside."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time

import psutil

WORKER = [sys.executable, "-m", "feedline.service.command", "--store-mb", "100"]


def closed_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


class Machine:
    def __init__(self, *options, env=None, cwd=None):
        self.process = subprocess.Popen(
            [*WORKER, "--until-input-ends", *map(str, options)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | (env or {}),
            cwd=cwd,
            start_new_session=True,
        )
        self.printed = ""
        while "Ready." not in self.printed:
            line = self.process.stdout.readline()
            assert line, "the node did not start"
            self.printed += line

    def processes(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            top = psutil.Process(self.process.pid)
            return [top, *top.children(recursive=True)]
        return []

    def workers(self):
        found = []
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                found += [process] * " ".join(process.cmdline()).startswith("ray::Worker")
        return found

    def signal_all(self, number):
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def kill(self):
        if self.process.poll() is None:
            self.signal_all(signal.SIGKILL)
        self.process.wait()
        self.process.stdin.close()
        self.process.stdout.close()


class Cluster:
    """Its first machine has no CPUs. It stands for the trainer's, so that results cross between nodes."""

    def __init__(self):
        port = closed_port()
        self.address = f"127.0.0.1:{port}"
        self.head = Machine("--port", port, "--cpus", 0)
        self.machines = []

    def add(self, cpus=1, env=None, **settings):
        env = {"MACHINE": str(len(self.machines))} | (env or {})
        self.machines.append(Machine("--join", self.address, "--cpus", cpus, env=env, **settings))
        return self.machines[-1]

    def workers(self):
        return [
            worker
            for machine in self.machines
            if machine.process.poll() is None
            for worker in machine.workers()
        ]

    def stop(self):
        for machine in [*self.machines, self.head]:
            machine.kill()


def trainer(script, *arguments, env=None, **settings):
    """Starts a script in which `fl`, `sys` and `np` are imported."""
    return subprocess.Popen(
        [sys.executable, "-c", f"import sys, numpy as np, feedline as fl\n{script}", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | (env or {}),
        **settings,
    )
