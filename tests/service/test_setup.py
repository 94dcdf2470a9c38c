"""The worker command, and what a wrong setup is told."""

import os
import signal
import stat
import subprocess
from pathlib import Path

import psutil
import pytest
from service.clusters import WORKER, Cluster, closed_port, eventually, trainer

import feedline as fl
from feedline import cli
from feedline.service import ServiceError

RUNS_CODE = """
touch = lambda path: open(path, "w").close()
list(fl.Dataset.from_tensors(sys.argv[2]).map(touch).distribute(sys.argv[1]))
"""
PLAIN_RAY = """
import ray
ray.init(sys.argv[1])
ray.get(ray.remote(lambda path: open(path, "w").close()).remote(sys.argv[2]))
"""
PRIVATELY = "from feedline.service.settings import import_ray; import_ray()\n"


@pytest.fixture(scope="module")
def head(ray_environment):
    cluster = Cluster()
    yield cluster
    cluster.stop()


def last_words(process):
    errors = process.communicate()[1]
    assert process.returncode == 1
    return errors.rpartition("ServiceError: ")[2]


def test_the_first_machine_says_what_to_do(head):
    printed, token = head.head.printed, os.environ["RAY_AUTH_TOKEN_PATH"]
    assert f"feedline worker --join {head.address}\n" in printed
    assert f'ds.distribute("{head.address}")' in printed
    assert token in printed and Path(token).read_text() not in printed
    assert stat.S_IMODE(os.stat(token).st_mode) == 0o600


def test_only_the_token_runs_code_and_only_the_named_ports_listen(head, tmp_path):
    machine, witness = head.add(), tmp_path / "ran"
    (tmp_path / "wrong").write_text("0" * 64)
    no_token = {"RAY_AUTH_TOKEN_PATH": "", "HOME": str(tmp_path)}
    attempts = {
        "refused this machine's token": trainer(
            RUNS_CODE, head.address, witness, env={"RAY_AUTH_TOKEN_PATH": str(tmp_path / "wrong")}
        ),
        "needs a token": trainer(RUNS_CODE, head.address, witness, env=no_token),
        "AuthenticationError": trainer(
            PRIVATELY + PLAIN_RAY, head.address, witness, env=no_token | {"RAY_AUTH_MODE": "disabled"}
        ),
    }
    for words, process in attempts.items():
        assert words in last_words(process)
    assert not witness.exists()

    allowed = trainer(f"{RUNS_CODE}print(flush=True); input()", head.address, witness, stdin=subprocess.PIPE)
    allowed.stdout.readline()
    assert witness.exists()
    processes = [*head.head.processes(), *machine.processes(), psutil.Process(allowed.pid)]
    sockets = [each for process in processes for each in process.net_connections("inet")]
    ends = [end.ip.removeprefix("::ffff:") for each in sockets for end in (each.laddr, each.raddr) if end]
    assert set(ends) == {"127.0.0.1"}
    blocks = [
        text.split()[-1].rstrip(".").split("-")
        for each in (head.head, machine)
        for text in each.printed.splitlines()
        if text.startswith(("Joined", "    here"))
    ]
    named = {int(head.address.rpartition(":")[2])}.union(
        *[range(int(first), int(last) + 1) for first, last in blocks]
    )
    assert {each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN} <= named
    # That process is the one that reports usage and asks for cloud metadata.
    assert not any("dashboard.py" in " ".join(process.cmdline()) for process in processes)
    assert machine.workers()[0].environ()["HOME"] == str(Path.home())
    allowed.communicate("\n")

    processes = machine.processes()
    os.killpg(machine.process.pid, signal.SIGINT)
    assert machine.process.wait() == 0
    eventually(
        lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in processes)
    )


def test_other_versions_are_named(head, tmp_path):
    (tmp_path / "feedline-0.0.1.dist-info").mkdir()
    (tmp_path / "feedline-0.0.1.dist-info" / "METADATA").write_text("Name: feedline\nVersion: 0.0.1\n")
    other_python = PRIVATELY + "sys.version_info = (3, 99, 0)\n"
    python = trainer(other_python + RUNS_CODE, head.address, tmp_path / "ran")
    machine = head.add(env={"PYTHONPATH": str(tmp_path)})
    assert "has Feedline 0.0.1, but the trainer has" in last_words(
        trainer(RUNS_CODE, head.address, tmp_path / "ran")
    )
    assert "Python: 3.99.0" in last_words(python)
    machine.kill()


def test_a_closed_port():
    address = f"127.0.0.1:{closed_port()}"
    with pytest.raises(ServiceError, match=f"no cluster answers at {address}"):
        list(fl.Dataset.range(3).map(abs).distribute(address))
    joining = subprocess.run([*WORKER, "--join", address], capture_output=True, text=True)
    assert joining.returncode == 1 and f"no cluster answers at {address}" in joining.stderr


@pytest.mark.parametrize(
    "address", ["", "ray://127.0.0.1:10001", "127.0.0.1:port", "127.0.0.1:70000", ":6379"]
)
def test_addresses_are_checked_at_once(address):
    with pytest.raises(ValueError, match="host and port"):
        fl.Dataset.range(3).distribute(address)


def test_a_shuffle_by_position_belongs_above():
    with pytest.raises(ValueError, match=r"write this above distribute\(\)"):
        fl.Dataset.range(3).distribute("127.0.0.1:1").batch(2).shuffle()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--cpus", "-1"], "--cpus must"),
        (["--host", "0.0.0.0"], "--host must"),
        (["--store-mb", "1"], "--store-mb must"),
    ],
)
def test_bad_options(options, words, capsys, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    assert cli.main(["worker", *options]) == 1
    assert words in capsys.readouterr().err


def test_a_port_in_use(head):
    port = head.address.rpartition(":")[2]
    second = subprocess.run([*WORKER, "--port", port], capture_output=True, text=True)
    assert second.returncode == 1 and "Address already in use" in second.stderr


def test_neither_importing_nor_explaining_needs_ray(tmp_path):
    script = """
ds = fl.TextLineDataset(sys.argv[1]).repeat().map(len).filter(lambda n: n > 0).map(lambda n: n + 1)
print(ds.distribute("127.0.0.1:1").batch(2).explain(), "ray" in sys.modules)
"""
    (tmp_path / "a.txt").write_text("one\ntwo\n")
    plan = trainer(script, tmp_path / "a.txt").communicate()[0]
    assert plan.count("on the cluster at 127.0.0.1:1") == 2
    assert plan.endswith("False\n")


def test_a_missing_extra_is_named():
    process = trainer(
        "sys.modules['ray'] = None; list(fl.Dataset.range(1).map(abs).distribute('127.0.0.1:1'))"
    )
    assert "pip install 'feedline[service]'" in process.communicate()[1]
