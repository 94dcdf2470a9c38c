"""The report as text for a terminal. It leads with the verdict."""

from __future__ import annotations

import io
import shutil
from collections.abc import Iterator

from rich.console import Console, JustifyMethod, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from feedline.profiler import units
from feedline.profiler.findings import Findings, StageReport

_WIDEST, _BAR = 120, 10
_MOST_ADVICE = 5
_ONLY_IF_WIDE = ("Share", "CPU", "Output")


def summary(findings: Findings) -> str:
    text = io.StringIO()
    width = min(_WIDEST, max(80, shutil.get_terminal_size((_WIDEST, 0)).columns))
    show(findings, Console(file=text, width=width, color_system=None, force_jupyter=False))
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def show(findings: Findings, console: Console) -> None:
    for part in _parts(findings, console.width >= _WIDEST):
        console.print(part)


def _parts(findings: Findings, is_wide: bool) -> Iterator[RenderableType]:
    # Everything is given as Text, so that brackets in a name are not taken for markup.
    yield Text(findings.headline, "bold red" if findings.input_bound else "bold green")
    yield Text(findings.explanation, "bold")
    for note in findings.notes:
        yield Text(note, "yellow")
    for number, advice in enumerate(findings.advice[:_MOST_ADVICE], 1):
        yield Text.assemble(
            "\n",
            (f"{number}. {advice.title}", "bold"),
            (f": {advice.gain}" if advice.gain else "", "green"),
            (f" ({advice.condition})" if advice.condition else "", "yellow"),
        )
        if advice.site:
            yield Padding(
                Text(f"{units.printable(units.short(advice.site))}  {advice.change}", "cyan"), (0, 3)
            )
        yield Padding(Text(advice.detail), (0, 3))
    if findings.stages:
        yield Text()
        yield _stages(findings, is_wide)
    yield Text()
    facts = Table.grid(padding=(0, 2))
    for name, value in findings.facts():
        facts.add_row(Text(name, "dim"), Text(value))
    yield facts


def _stages(findings: Findings, is_wide: bool) -> Table:
    longest = max(findings.step_time, *[stage.time_per_step for stage in findings.stages])
    rows = [_cells(stage, longest, stage is findings.bottleneck) for stage in findings.stages]
    headings = [name for name in rows[0] if is_wide or name not in _ONLY_IF_WIDE]
    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in headings:
        justify: JustifyMethod = "right" if heading in ("Each step", "CPU", "Output") else "left"
        table.add_column(heading, justify=justify, overflow="fold", no_wrap=heading != "Stage")
    for row in rows:
        table.add_row(*[Text(row[heading]) for heading in headings], style="bold" if row[""] else "")
    return table


def _cells(stage: StageReport, longest: float, is_bottleneck: bool) -> dict[str, str]:
    return {
        "": ">" * is_bottleneck,
        "Stage": "  " * stage.depth + stage.name,
        "Each step": units.duration(stage.time_per_step),
        "Share": "#" * round(_BAR * stage.time_per_step / longest),
        "CPU": units.duration(stage.cpu),
        "Output": units.size(stage.bytes_out),
        "Runs on": stage.place.removeprefix("the "),
        "Does": stage.state,
    }
