"""The plan as text: what runs where, and why a function was not compiled."""

from __future__ import annotations

import os

from feedline.compiler.fused import Fused
from feedline.compiler.lowered import Lowered, step_name
from feedline.compiler.postpone import Postponing
from feedline.compiler.recall import Recall
from feedline.compiler.stages import Fetch, Indices, Stage
from feedline.core.node import Calling, Node
from feedline.core.options import AUTOTUNE, Options

Line = tuple[str, str]  # an operator, indented, and a remark


def explain(plan: Node, options: Options) -> str:
    lines = _lines(plan, "")
    width = min(56, max([len(text) for text, remark in lines if remark], default=0))
    header = (
        ["debug: on the calling thread, one element at a time, with no rewrites"] if options.debug else []
    )
    return "\n".join(header + [f"{text:{width}}  {remark}".rstrip() for text, remark in lines])


def _lines(node: Node, indent: str) -> list[Line]:
    lines: list[Line] = []
    for number, source in enumerate(node.inputs, 1):
        if len(node.inputs) == 1:
            lines += _lines(source, indent)
        else:
            lines += [(f"{indent}input {number}:", ""), *_lines(source, indent + "  ")]
    if not isinstance(node, Stage):
        return lines + _own_lines(node, indent, "on the calling thread" if node.serial else "")
    steps = [line for step in node.work.steps for line in _own_lines(step, indent + "  ", "")]
    return [*lines, (indent + _heading(node), ""), *steps]


def _heading(stage: Stage) -> str:
    ahead = "" if stage.depth == AUTOTUNE else f", {stage.depth} {'copies ' * stage.bundles}ahead"
    if not stage.work.steps:
        return f"prefetch{ahead}" if stage.requested else "read ahead"
    workers = "AUTOTUNE" if stage.workers == AUTOTUNE else stage.workers
    order = ", in any order" if stage.any_order else ""
    return f"in parallel, {workers} workers{ahead}{order}, {stage.notes.get('placement', 'in threads')}:"


def _own_lines(node: Node, indent: str, place: str) -> list[Line]:
    if isinstance(node, Indices):
        return []
    if isinstance(node, Fetch):
        return _lines(node.target, indent)
    if isinstance(node, Fused):
        return [(indent + _title(part), _fused_remark(node, index)) for index, part in enumerate(node.fused)]
    if isinstance(node, Lowered):
        return [(indent + _title(part), node.remark(index)) for index, part in enumerate(node.maps)]
    remark = ""
    if isinstance(node, Calling) and not node.built_in:
        how = " ".join(filter(None, ["per element", place]))
        remark = f"{how}: pure" if node.proof.pure else f"{how}: not proved pure, since {node.proof.unproved}"
    kept = "; kept between passes" if getattr(node, "memo", None) is not None else ""
    return [(indent + _title(node), remark + kept)]


def _title(node: Node) -> str:
    if not isinstance(node, Calling) or node.built_in:
        return node.label()
    return f"{node.label()} at {os.path.basename(node.site.file)}:{node.site.line}"


def _fused_remark(fused: Fused, index: int) -> str:
    part = fused.fused[index]
    if not isinstance(part, Calling):
        return ""
    found = fused.program_for(index)
    if not isinstance(found, tuple):
        reason = part.proof.untraceable if found is None else found.reason
        return (
            f"per element: pure, but {reason}"
            if reason
            else "pure; it is traced when its first element comes"
        )
    program, place = found
    names = ", ".join(step_name(step) for step in program.routine.steps if step.part == place)
    on_rows = program.batch_at is not None and place > program.batch_at
    head = program.routine.head if isinstance(program.routine, Recall) else []
    kept = f"; kept between passes up to {step_name(head[-1])}" if head and head[-1].part == place else ""
    tails = program.tails.values() if isinstance(program, Postponing) else ()
    if later := [step_name(step) for tail in tails for step in tail.steps if step.part == place]:
        kept += f"; after the transfer: {', '.join(later)}"
    return f"vectorised{', ahead of the batch' * on_rows}{f': {names}' if names else ''}{kept}"
