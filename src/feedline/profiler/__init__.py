"""The profiler: is the input the bottleneck, where, and what will fix it.

`diagnose`, `watch` and the `profile` command each fill a `Recording`. From it `costs` works out what every
operator takes for one step, `model` what limits the loop, and `advice` what each change would gain.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from feedline.adapters.loader import Loader
    from feedline.dataset import Dataset
    from feedline.profiler.report import Report
    from feedline.profiler.watching import Watch


def diagnose(
    dataset: Dataset | Loader,
    step: Callable[[Any], object] | float | None = None,
    *,
    steps: int | None = None,
    seconds: float = 2.0,
) -> Report:
    """Finds out whether a loop over `dataset` waits for it, where, and what would help. Print the report.

    dataset: a dataset, or what its `to_torch` or `to_jax` gave.
    step: a function of one element, or the seconds that a step takes. A function is really called, so it
        trains the model; some calls get the same element. Left out, the pipeline is measured alone.
    steps: how often a function is called, in all: 60 by default. The count depends on nothing else, so
        ranks stay together.
    seconds: about how long the pipeline is run alone.

    The dataset's count of epochs stays as it was.
    """
    from feedline.profiler.experiment import run

    return run(dataset, step, steps, seconds)


def watch[Element](loader: Iterable[Element]) -> Watch[Element]:
    """The same elements, from any loader, with the waiting for them and the machine's use measured.

    Loop over it in the loader's place, and read its `input_wait`, `stats()` or `report()` at any time.
    """
    from feedline.profiler.watching import Watch

    return Watch(loader)
