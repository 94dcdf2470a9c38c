"""The report as text for a terminal. It leads with the verdict."""

from __future__ import annotations

import io
import shutil
from collections.abc import Iterator

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from feedline.profiler import units
from feedline.profiler.findings import Findings, StageReport

_WIDEST, _BAR = 120, 12
_MOST_ADVICE = 5


def summary(findings: Findings) -> str:
    text = io.StringIO()
    width = min(_WIDEST, max(80, shutil.get_terminal_size((_WIDEST, 0)).columns))
    show(findings, Console(file=text, width=width, color_system=None, force_jupyter=False))
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def show(findings: Findings, console: Console) -> None:
    for part in _parts(findings):
        console.print(part)


def _parts(findings: Findings) -> Iterator[RenderableType]:
    # Everything is given as Text, so that brackets in a name are not taken for markup.
    yield Text(findings.headline, "bold red" if findings.input_bound else "bold green")
    yield Text(findings.explanation, "bold")
    for note in findings.notes:
        yield Text(note, "yellow")
    for number, advice in enumerate(findings.advice[:_MOST_ADVICE], 1):
        yield Text.assemble(
            "\n", (f"{number}. {advice.title}", "bold"), (f": {advice.gain}" if advice.gain else "", "green")
        )
        if advice.site:
            yield Padding(
                Text(f"{units.printable(units.short(advice.site))}  {advice.change}", "cyan"), (0, 3)
            )
        yield Padding(Text(advice.detail), (0, 3))
    if findings.stages:
        yield Text()
        yield _stages(findings)
    yield Text()
    facts = Table.grid(padding=(0, 2))
    for name, value in findings.facts():
        facts.add_row(Text(name, "dim"), Text(value))
    yield facts


def _stages(findings: Findings) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in ("", "Stage", "Each step", "", "CPU", "Output", "Runs on", ""):
        is_number = heading in ("Each step", "CPU", "Output")
        table.add_column(
            heading, justify="right" if is_number else "left", overflow="fold", no_wrap=is_number
        )
    longest = max(findings.step_time, *[stage.time_per_step for stage in findings.stages])
    for stage in findings.stages:
        is_slowest = stage is findings.bottleneck
        table.add_row(*map(Text, [">" * is_slowest, *_cells(stage, longest)]), style="bold" * is_slowest)
    return table


def _cells(stage: StageReport, longest: float) -> list[str]:
    return [
        "  " * stage.depth + stage.name,
        units.duration(stage.time_per_step),
        "#" * round(_BAR * stage.time_per_step / longest),
        units.duration(stage.cpu),
        units.size(stage.bytes_out),
        stage.place,
        stage.state,
    ]
