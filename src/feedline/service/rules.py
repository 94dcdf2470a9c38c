"""How `distribute` changes the plan above it. Transforms go to the cluster, and stream operators stay."""

from __future__ import annotations

import logging

from feedline.compiler.fused import Fused
from feedline.compiler.rules import skippable_above
from feedline.compiler.stages import Fetch, Indices, Stage, Work, beside, outline, read_ahead
from feedline.core import origins
from feedline.core.node import Calling, Node, Notes, Transform, rewrite
from feedline.ops.batch import Batch
from feedline.ops.interleave import Interleave
from feedline.ops.map import Map
from feedline.ops.prefetch import Prefetch
from feedline.ops.rank import Share
from feedline.ops.repeat import Repeat
from feedline.ops.shuffle import Shuffle
from feedline.service.crossing import Finish, Gather, Send
from feedline.service.distribute import Distribute, stays_home
from feedline.service.pointers import (
    ImagePointers,
    Pointers,
    PointingFunction,
    cheaper_on_trainer,
    pointers_to,
)
from feedline.service.pool import PoolMaker
from feedline.service.records import ReadRecords
from feedline.service.settings import Cluster
from feedline.sources.files import FileSource, ReadFiles, listed_names
from feedline.sources.folder import ImageFiles

_log = logging.getLogger("feedline")


# Before the compiler's rules.


def read_on_workers(root: Node, cluster: Cluster) -> Node:
    """Files give pointers, and as much as can be is decided about those before they are read."""
    return _pointed(rewrite(root, _without_local_settings), cluster)


def _without_local_settings(node: Node) -> Node | None:
    if isinstance(node, Prefetch) and not isinstance(node, Distribute):
        return node.input
    if isinstance(node, Map) and not stays_home(node):
        # What `autotune` keeps would be in one worker, and the element in another next time.
        return node.changed(
            memo=None, memo_budget=0, executor=node.executor if node.proof.stays_home else "auto"
        )
    return None


def _pointed(node: Node, cluster: Cluster, is_fetched: bool = False) -> Node:
    if isinstance(node, Distribute) or (not is_fetched and _reads_small_files(node)):
        return node
    if isinstance(node, FileSource):
        return ReadRecords(pointers_to(node, cluster), node.label(), **beside(node))
    is_fetched = is_fetched or node.fetches_input
    result = node.with_inputs([_pointed(source, cluster, is_fetched) for source in node.inputs])
    if isinstance(result, Interleave) and _opens_files(result):
        pointing = result.changed(function=PointingFunction(result.function, cluster))
        return ReadRecords(pointing, f"the files of {node.label()}", node.plain, **beside(node))
    result = _ahead_of_maps(result)
    if node.fetches_input:
        _, picker = skippable_above(result)
        if not all(part.indexable and not isinstance(part, Transform) for part in picker.walk()):
            return node  # workers fetch all of it, by position
    return result


def _reads_small_files(node: Node) -> bool:
    if isinstance(node, ReadFiles):
        return cheaper_on_trainer(node.source, listed_names(node.input))
    if isinstance(node, ImageFiles):  # its pointers take no call for each file
        return False
    return isinstance(node, FileSource) and cheaper_on_trainer(node, node.paths)


def _opens_files(node: Interleave) -> bool:
    return node.built_in or not any(
        isinstance(part, ReadRecords | FileSource | ReadFiles) for part in node.walk()
    )


def _ahead_of_maps(node: Node) -> Node:
    """Moves an operator that only orders elements above the maps, so that they need not cross twice."""
    if not (node.picks_rows or isinstance(node, Repeat)):
        return node
    [source] = node.inputs
    if not source.skippable or isinstance(source, Distribute) or stays_home(source):
        return node
    # An element that comes again has a new key, and so other draws.
    if (
        isinstance(node, Repeat)
        and isinstance(source, Calling)
        and (source.has_effects or source.proof.may_vary)
    ):
        return node
    # Raw elements may be larger than mapped ones.
    if isinstance(node, Shuffle) and not any(
        isinstance(part, ReadRecords) for part in skippable_above(source)[0]
    ):
        return node
    return source.with_inputs([_ahead_of_maps(node.with_inputs(source.inputs))])


# After them.


def in_remote_stages(node: Node, distribute: Distribute) -> Node:
    steps: list[Transform] = []
    source = node
    while isinstance(source, Transform) and _can_travel(source):
        steps.insert(0, source)
        source = source.input
    if source.fetches_input:
        fetch = Fetch(Indices(source, **beside(source)), source, **beside(source))
        if _can_travel(fetch):
            steps, source = [fetch, *steps], fetch.input
    # Stacking alone is not worth the journey.
    if not all(isinstance(part, Batch) for step in steps for part in step.parts):
        return _remote_stage(in_remote_stages(source, distribute), steps, distribute)
    for part in node.parts:
        _say_if_at_home(part)
    if node.fetches_input:
        return node
    return node.with_inputs([in_remote_stages(source, distribute) for source in node.inputs])


def _say_if_at_home(node: Node) -> None:
    if isinstance(node, Map) and node.proof.stays_home and node.executor == "auto":
        if "told" not in node.notes:
            advice = 'If each worker may have its own state, pass executor="process".'
            _log.warning("%s stays on the trainer, since %s. %s", node, node.proof.stays_home, advice)
        node.notes["told"] = True


def _can_travel(step: Transform) -> bool:
    if isinstance(step, Fetch):
        parts = list(step.target.walk())
        is_worth_it = any(
            isinstance(part, Transform | FileSource) and not isinstance(part, Pointers) for part in parts
        )
        return is_worth_it and all(_can_travel(part) for part in parts if isinstance(part, Transform))
    return not isinstance(step, Share | Finish) and not any(map(stays_home, step.parts))


def _remote_stage(source: Node, steps: list[Transform], distribute: Distribute) -> Node:
    last, cluster = steps[-1], distribute.cluster
    steps = [_without_pointers(step).changed(input=outline(step.input)) for step in steps]
    may_postpone = isinstance(last, Fused)
    if may_postpone:
        steps[-1:] = [steps[-1].changed(postpones=True), Send(outline(last), **beside(last))]
    work = Work(tuple(steps), site=last.site)
    notes = distribute.notes.setdefault(("stage", last.number), Notes())
    notes["placement"] = f"on the cluster at {cluster.address}" + " and here" * cluster.use_local
    stage = Stage(
        Gather(read_ahead(source, requested=True) if source.serial else source, **beside(source)),
        work,
        any_order=any(node.unordered for node in work.members),
        requested=True,
        pool=PoolMaker(cluster),
        site=distribute.site,
        number=last.number,
        notes=notes,
    )
    if not may_postpone:
        return stage
    return Finish(stage, **beside(distribute)).changed(notes=notes.setdefault("finish", Notes()))


def _without_pointers(step: Transform) -> Transform:
    """Workers that fetch all of a pipeline by position index its files themselves."""
    if not isinstance(step, Fetch):
        return step

    def original(node: Node) -> Node | None:
        if isinstance(node, Pointers | ImagePointers):
            return node.source
        return node.input if isinstance(node, ReadRecords) else None

    target = rewrite(step.target, original)
    _number_files(target)
    return step.changed(target=target)


def _number_files(target: Node) -> None:
    """Workers take over the trainer's numbers for files, so that errors name the right ones."""
    for node in target.walk():
        if isinstance(node, ImageFiles):
            origins.first_record(node.paths)
        elif isinstance(node, FileSource):
            for path in node.paths:
                origins.first_record(path)
