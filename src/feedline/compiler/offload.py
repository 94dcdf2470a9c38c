"""Plans the part of a pipeline that is on a device.

One thread runs it, on a side stream, and waits there until each batch is complete. So whoever gets a batch
can use it at once, on any stream. A function that has to run on the calling thread uses that thread's stream,
as it would in a `for` loop.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from feedline.compiler.fused import Fused
from feedline.compiler.lowered import Lowered
from feedline.compiler.stages import beside, in_stages, outline, read_ahead
from feedline.core import tensors
from feedline.core.chunk import Chunk
from feedline.core.node import Length, Node, Notes, Resume, Run, Unary, node_class
from feedline.core.options import AUTOTUNE
from feedline.ops.interleave import Interleave
from feedline.ops.map import Annotate, Map
from feedline.ops.prefetch import Prefetch
from feedline.ops.rank import JoinTail
from feedline.ops.repeat import Repeat
from feedline.ops.slice import Slice
from feedline.ops.transfer import ToDevice, ToHost

_BATCHES_AHEAD = 2
# Other back ends, such as MPS, are not safe to use from a second thread.
_THREADED_DEVICES = ("cuda", "cpu")


def lower(node: Node) -> Node | None:
    """A rule that also holds in debug mode, since it decides what a function receives."""
    if node.device is None:
        return None
    if node.makes_datasets:  # those may give arrays
        return ToDevice(node, node.device, **beside(node))
    if not isinstance(node, Map):
        return None
    part, source = node.changed(input=outline(node.input)), node.input
    if isinstance(source, Lowered) and all(_can_join(each) for each in (*source.maps, part)):
        return source.changed(maps=(*source.maps, part))
    return Lowered(source, (part,), **beside(node))


def _can_join(part: Map) -> bool:
    return part.proof.pure and not isinstance(part, Annotate)


def cross_narrow(node: Node) -> Node | None:
    """The last maps above a transfer leave their trailing casts for the device to do."""
    return node.with_inputs([_postponing(node.input)]) if isinstance(node, ToDevice) else None


def _postponing(node: Node) -> Node:
    if isinstance(node, Prefetch | Slice | Repeat | JoinTail):
        return node.with_inputs([_postponing(node.input)])
    return node.changed(postpones=True) if isinstance(node, Fused) else node


@node_class
class _Passing(Unary):
    """Hands its elements on. It claims effects, so that the stager leaves it on its thread."""

    resume = Resume.SEEK
    is_plumbing = True

    def length(self, scan: bool = False) -> Length:
        return self.input.length(scan)

    @property
    def has_effects(self) -> bool:
        return True

    @cached_property
    def plain(self) -> bool:
        return self.input.plain


@node_class
class Complete(_Passing):
    """Pulls from its input on a side stream, and waits until the device has done that work."""

    target: Any
    bundles: bool = False

    def label(self) -> str:
        return f"wait for {self.target}{', on a side stream' if self.target.type == 'cuda' else ''}"

    def stream(self, run: Run) -> Iterator[Chunk]:
        source = run.open(self.input, (run.start, run.mark))
        while True:
            with self._on_side_stream():
                chunk = source.pull(run.want if self.bundles else 1)
            if chunk is None:
                return
            yield chunk

    @contextlib.contextmanager
    def _on_side_stream(self) -> Iterator[None]:
        if self.target.type != "cuda":
            yield
            return
        cuda = sys.modules["torch"].cuda
        # torch keeps freed memory for the stream that used it, so every pass takes the same stream. Its
        # kernels are short, and go ahead of the training step's.
        if (key := ("stream", self.target.index)) not in self.notes:
            self.notes[key] = cuda.Stream(self.target, priority=-1)
            self.notes[key].wait_stream(
                cuda.default_stream(self.target)
            )  # for tensors that functions captured
        with cuda.device(self.target), cuda.stream(self.notes[key]):
            yield
            done = cuda.Event(blocking=True)  # it sleeps, where a stream's `synchronize` would spin
            done.record()
            done.synchronize()


@node_class
class Receive(_Passing):
    """Tells torch which stream takes over each tensor, so that its memory outlives the work queued there."""

    def label(self) -> str:
        return "hand over"

    def stream(self, run: Run) -> Iterator[Chunk]:
        source = run.open(self.input, (run.start, run.mark))
        while (chunk := source.pull(1)) is not None:
            for tensor in tensors.tensors_in(chunk.rows()):
                if tensor.is_cuda:
                    tensor.record_stream(sys.modules["torch"].cuda.current_stream(tensor.device))
            yield chunk


def offload(node: Node) -> Node:
    """Plans each part that is on a device, and leaves the rest for `in_stages`."""
    if node.device is None and not isinstance(node, ToHost):
        return node if node.fetches_input else node.with_inputs([offload(source) for source in node.inputs])
    section = _section(node)
    return (section if section.serial else _ahead(section)).changed(is_staged=True)


def _section(node: Node) -> Node:
    if node.fetches_input:
        return node
    inputs = [
        in_stages(offload(source), hands_over=False) if source.device is None else _section(source)
        for source in node.inputs
    ]
    if isinstance(node, Prefetch):
        return _ahead(inputs[0], node.depth) if inputs[0].serial or node.depth != AUTOTUNE else inputs[0]
    if isinstance(node, Map | Interleave) and node.reads_ahead:  # its threads would miss the side stream
        node = node.changed(parallel=None)
    if node.with_inputs(inputs).serial:
        inputs = [source if source.serial or source.device is None else _ahead(source) for source in inputs]
    return node.with_inputs(inputs)


def _ahead(section: Node, depth: int = AUTOTUNE) -> Node:
    goes_home = isinstance(section, ToHost)
    device = section.inputs[0].device if goes_home else section.device
    place = beside(section) | {"notes": section.notes.setdefault("offload", Notes())}
    if device.type in _THREADED_DEVICES:
        has_default_depth = depth == AUTOTUNE and not goes_home
        # A copy and a wait cost the same for several batches as for one. Maps would gain nothing, and
        # would see a change to what they captured later.
        only_copies = isinstance(section, ToDevice) and section.input.device is None and not section.serial
        bundles = has_default_depth and only_copies
        section = section.changed(separate_storage=True) if bundles else section
        depth = _BATCHES_AHEAD if has_default_depth else depth
        section = read_ahead(
            Complete(section, device, bundles, **place), depth=depth, bundles=bundles, requested=True
        )
        if goes_home:
            return section
    return Receive(section, **place)
