"""The `feedline` command. Each subcommand has its body in its own package."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from feedline.profiler import command as profile
from feedline.service import command as worker


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="feedline")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    worker.add_arguments(commands.add_parser("worker", help="lend this machine's cores to distribute()"))
    profile.add_arguments(commands.add_parser("profile", help="run a script, and report on its pipelines"))
    args = parser.parse_args(arguments)
    return int(args.run(args))
