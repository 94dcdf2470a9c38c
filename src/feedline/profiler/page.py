"""The report as one page. It has no script and loads nothing."""

from __future__ import annotations

from importlib import resources
from xml.etree.ElementTree import Element

from feedline.profiler import charts, units
from feedline.profiler.advice import Advice
from feedline.profiler.findings import Findings, StageReport
from feedline.profiler.markup import as_html, tag

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_HEADINGS = ("Stage", "Time in each step", "", "Runs on", "CPU", "Elements/s", "In", "Out", "Queue")


def page(findings: Findings) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("link", rel="icon", href="data:,"),  # or the browser asks the server for one
        tag("title", "Feedline: ", findings.headline),
    )
    body = tag("body", _report(findings), style="margin: 0")
    return "<!doctype html>\n" + as_html(tag("html", head, body, lang="en"))


def fragment(findings: Findings) -> str:
    """For a notebook. Its styles reach nothing outside it."""
    return as_html(_report(findings))


def _report(findings: Findings) -> Element:
    style = resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    sections = [
        ("What to do", [tag("ol", *map(_advice, findings.advice))] if findings.advice else []),
        ("The plan", [tag("div.scroll", _plan(findings))] if findings.stages else []),
        ("A few steps", charts.timeline(findings.tracks)),
        ("The machine", [charts.machine(findings.usage)] if len(findings.usage.samples) > 1 else []),
    ]
    facts = [tag("div", tag("dt", name), tag("dd", value)) for name, value in findings.facts()]
    return tag(
        "div.feedline-report",
        tag("style", style),
        _verdict(findings),
        *[tag("p.note", note) for note in findings.notes],
        *[tag("section", tag("h2", title), *parts) for title, parts in sections if parts],
        tag("dl", *facts),
    )


def _verdict(findings: Findings) -> Element:
    before, name, after = findings.explanation.partition(findings.bottleneck.name)
    parts = findings.step_parts()
    split = [
        tag(
            f"div.{kind}",
            f"{name} {units.duration(seconds)}" if seconds > 0.17 * findings.step_time else "",
            style=f"flex: {seconds / findings.step_time * 100:.2f}",
            title=f"{name}: {units.duration(seconds)}",
        )
        for kind, name, seconds in parts
    ]
    in_words = " + ".join(f"{units.duration(seconds)} {name}" for _, name, seconds in parts)
    return tag(
        "header.bound" if findings.input_bound else "header.fed",
        tag("h1", findings.headline),
        tag("p", before, tag("code", name) if name else None, after),
        tag("div.split", *split),
        tag("small", f"One step takes {units.duration(findings.step_time)}: {in_words}."),
    )


def _advice(advice: Advice) -> Element:
    where = None
    if advice.site is not None:
        line = tag(
            "span.site", units.printable(units.short(advice.site)), title=units.printable(str(advice.site))
        )
        where = tag("p", line, tag("code", advice.change) if advice.change else None)
    gain = tag("div.gain", tag("b", units.times(advice.speedup)), "as fast") if advice.gain else None
    condition = tag("span.badge", advice.condition) if advice.condition else None
    return tag(
        "li", gain, tag("div", tag("h3", advice.title, condition), where, tag("p.detail", advice.detail))
    )


def _plan(findings: Findings) -> Element:
    longest = max(findings.step_time, *[stage.time_per_step for stage in findings.stages])
    rows = [_stage(stage, longest, stage is findings.bottleneck) for stage in findings.stages]
    headings = [tag("th.number" if n > 3 else "th", text) for n, text in enumerate(_HEADINGS)]
    return tag("table", tag("thead", tag("tr", *headings)), tag("tbody", *rows))


def _stage(stage: StageReport, longest: float, is_bottleneck: bool) -> Element:
    name = tag(
        "td.stage",
        tag("code", stage.label),
        tag("span.site", stage.site and units.printable(units.short(stage.site))),
        tag("span.badge", "bottleneck") if is_bottleneck else None,
        tag("small", stage.compiled) if stage.compiled else None,
        style=f"padding-left: {8 + 20 * stage.depth}px",
        title=str(stage),
    )
    bar = tag("span.bar", tag("i", style=f"width: {stage.time_per_step / longest:.1%}"))
    numbers = [
        units.duration(stage.cpu),
        units.number(stage.rate),
        units.size(stage.bytes_in) if stage.bytes_in else "",
        units.size(stage.bytes_out),
        "" if stage.queue_fill is None else f"{stage.queue_fill:.0%}",
    ]
    return tag(
        "tr.slowest" if is_bottleneck else "tr",
        name,
        tag("td", bar, units.duration(stage.time_per_step)),
        tag("td", stage.state),
        tag("td", stage.place),
        *[tag("td.number", text) for text in numbers],
    )
