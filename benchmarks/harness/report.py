"""Turns outcomes into the table."""

from benchmarks.harness import units
from benchmarks.harness.job import Row

COLUMNS = {
    "label": "",
    "result": "Median",
    "ratio": "Feedline's speed-up\n(range)",
    "cpu": "CPU a\nsample or run",
    "memory": "Peak\nmemory",
    "first_batch": "First batch,\nwith imports",
    "remark": "Notes",
}


def job_rows(job, outcomes):
    if job.describe:
        rows = list(job.describe(outcomes))
    else:
        rows = [_trial_row(job, outcome, outcomes) for outcome in outcomes.values()]
    return rows + [target.judge(outcomes) for target in job.targets]


def _trial_row(job, outcome, outcomes):
    trial = outcome.trial
    label = f"{trial.case}: {trial.system}" if trial.case else trial.system
    if outcome.error:
        return Row(label, "no result", remark=outcome.error)
    ours = [other for other in outcomes.values() if other.trial.is_ours and other.trial.case == trial.case]
    speedups = ours[0].speedups_over(outcome) if ours and not trial.is_ours else []
    notes = [trial.note, "one round only: far behind the best" if outcome.is_retired else ""]
    return Row(
        label,
        result=f"{1 / outcome.median():,.0f} /s" if job.is_stream else units.duration(outcome.median()),
        ratio=units.ratio_with_range(speedups),
        cpu=units.duration(outcome.median("cpu")),
        memory=units.megabytes(outcome.median("peak_bytes")),
        first_batch=units.duration(outcome.median("first_batch")),
        remark="; ".join(filter(None, notes)),
    )


def table(rows_by_job, caption):
    # Imported here, since the GPU check takes only the rows and may lack rich.
    from rich import box
    from rich.table import Table
    from rich.text import Text

    result = Table(box=box.HORIZONTALS, caption=caption)
    for name, heading in COLUMNS.items():
        is_prose = name in ("label", "remark")
        result.add_column(heading, justify="left" if is_prose else "right", no_wrap=not is_prose)
    for job_name, rows in rows_by_job.items():
        result.add_row(job_name, style="bold")
        for row in rows:
            cells = (Text(getattr(row, name)) for name in COLUMNS)
            result.add_row(*cells, style="red" if row.missed else None)
        result.add_section()
    return result
