"""Runs a job: inputs, then checks, then every system in turn, round after round."""

from benchmarks.harness.job import Outcome, Reading
from benchmarks.harness.turn import take_turn

FAR_BEHIND = 2.0


def run_job(name, job, trials, options, announce):
    """The outcomes of `trials`, by system and case."""
    outcomes = {(trial.system, trial.case): Outcome(trial) for trial in trials}

    def go_round(step, title):
        for system in dict.fromkeys(trial.system for trial in trials):
            running = {
                case: outcome
                for (owner, case), outcome in outcomes.items()
                if owner == system and not outcome.error and not outcome.is_retired
            }
            if running:
                announce(f"{name}: {title}, {system}")
                answers = take_turn(name, step, system, running, options.seconds, verbose=options.verbose)
                for case, answer in answers.items():
                    _record(running[case], answer)

    announce(f"{name}: making the inputs")
    if error := take_turn(name, "inputs", verbose=options.verbose)[""].get("error"):
        raise SystemExit(f"The inputs of {name} could not be made. {error}")
    go_round("check", "checking the output")
    for number in range(1, options.rounds + 1):
        if number == 2:
            _retire_stragglers(job.targets, outcomes)
        go_round("measure", f"round {number} of {options.rounds}")
    return outcomes


def _record(outcome, answer):
    if "error" in answer:
        outcome.error = answer["error"]
        outcome.readings.clear()
    elif answer["value"]:
        outcome.readings.append(Reading(**answer["value"]))


def _retire_stragglers(targets, outcomes):
    """Stop timing peers that are too slow to decide any target."""
    fields = [target.rivals(outcomes) for target in targets]
    contenders = [
        rival for field in fields for rival in field if rival.median() <= FAR_BEHIND * field[0].median()
    ]
    for field in fields:
        for rival in field:
            rival.is_retired = rival not in contenders
