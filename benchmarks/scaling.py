"""How the host's jobs scale with cores. Each reading is taken in a new process, held to so many of them.

Its inputs need no TensorFlow to make, so it runs wherever `make gpu-check` does.
"""

import argparse
import os
import statistics
import subprocess
import sys


def streams():
    """How to build each, its batch size, and the seconds in which it settles."""
    from benchmarks import accelerator, peers
    from benchmarks.jobs import cifar, device, jpeg, python, table

    def photos():
        files, decode, augment = device.jpeg_parts()
        return files.map(decode).map(augment).batch(jpeg.BATCH)

    return {
        "cifar": (lambda: cifar.feedline(accelerator.cifar_files()), cifar.BATCH, 1.5),
        "table": (lambda: table.feedline(accelerator.table_files()), table.BATCH, 1.5),
        "jpeg": (photos, jpeg.BATCH, 1.5),
        "python": (python.feedline_map, python.BATCH, 4),
        "cifar-dataloader": (lambda: cifar.with_opencv(peers.dataloader), cifar.BATCH, 1),
        "python-dataloader": (lambda: peers.dataloader(python.tokenised_batch), python.BATCH, 1),
    }


def measure_here(name, cores, seconds):
    # Before any import, since threads inherit it and libraries count the cores once.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    from benchmarks.harness.meter import stream_trial

    build, batch, warm_seconds = streams()[name]
    reading = stream_trial(name, build, None, batch, warm_seconds=warm_seconds).measure(seconds)
    print(1 / reading.wall, reading.cpu / reading.wall)


def measure(name, cores, seconds):
    """Samples a second, and the cores that were busy."""
    command = [
        sys.executable,
        "-m",
        __spec__.name,
        name,
        f"--cores={cores}",
        f"--seconds={seconds}",
        "--here",
    ]
    return [float(word) for word in subprocess.check_output(command, text=True).split()]


def main():
    available = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    add = parser.add_argument
    add("jobs", nargs="*", help="also cifar-dataloader and python-dataloader")
    add("--cores", nargs="+", type=int, default=[1 << power for power in range(available.bit_length())])
    add("--rounds", type=int, default=3)
    add("--seconds", type=float, default=2)
    add("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        measure_here(options.jobs[0], options.cores[0], options.seconds)
        return
    for name in options.jobs or ["cifar", "table", "jpeg", "python"]:
        for cores in options.cores:
            rates, busy = zip(*[measure(name, cores, options.seconds) for _ in range(options.rounds)])
            print(
                f"{name:18}{cores:3} cores {statistics.median(rates):12,.0f} /s "
                f"({min(rates):,.0f}–{max(rates):,.0f}), {statistics.median(busy):.1f} busy",
                flush=True,
            )


if __name__ == "__main__":
    main()
