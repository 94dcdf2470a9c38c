"""The second step, in part: do less work for the same elements."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from feedline.core.counters import Arrays
from feedline.core.node import Node
from feedline.ops.map import Map
from feedline.ops.shuffle import Shuffle
from feedline.profiler import units
from feedline.profiler.advice.case import COPIED_BYTES_A_SECOND, Case, Fix, Needs, cpu_of
from feedline.profiler.model import Charge, Lane, Operator
from feedline.sources.sequence import Lookup

WARPS = ("affine", "random_affine", "random_rotation", "random_zoom")
_CASTS = ("astype", "rescale", "normalize")
_FLOAT_BYTES = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}
_FEWEST_PIXELS = 16 * 16
# A call that takes longer than this is doing real work, which compiling would not spare.
_OVERHEAD_SECONDS = 200e-6
_WORTH_SAVING_BYTES = 100e6


def make_compilable(case: Case) -> Iterator[Fix]:
    for node, operator in case.operators():
        charges = case.charges_of([node])
        if not isinstance(node, Map) or isinstance(node, Lookup) or not operator.per_element:
            continue
        source = case.costs.of(node.input)
        if source is None or not source.arrays:  # functions of text or other objects cannot be compiled
            continue
        cpu = cpu_of(charges)
        if not 0 < cpu < _OVERHEAD_SECONDS * operator.elements or any(c.blocked > cpu for c in charges):
            continue
        on_columns = min(
            cpu, 0.02 * cpu + 2 * (operator.bytes_in + operator.bytes_out) / COPIED_BYTES_A_SECOND
        )
        why = (
            f"It is called once for each element, {units.duration(cpu / operator.elements)} a call, because "
            f"{operator.per_element}. Written with NumPy and fl functions alone, it runs once for each chunk."
        )
        yield Fix(
            "compile",
            f"Make {operator.label} compilable",
            node.site,
            "np.where for a branch on data, fl.random for np.random",
            units.printable(why),
            [*case.without(charges), Charge(operator, Lane("threads", case.loop.cores), on_columns)],
            Needs.JUDGEMENT,
        )


def cast_later(case: Case) -> Iterator[Fix]:
    for node, operator in case.operators():
        source = case.costs.of(node.inputs[0]) if isinstance(node, Map) else None
        dtype = float_image(operator.arrays)
        if source is None or dtype is None or float_image(source.arrays):
            continue
        names = [name for joined in operator.primitives for name in joined.split("+")]
        if not ("decode" in names or "decode_raw" in names or _has_bytes(source.arrays)):
            continue
        # Images stay small until the last operator that is known to work on uint8 as well.
        passed: list[Node] = []
        for each in case.below(node):
            later = case.costs.of(each)
            if isinstance(each, Map) and not (later and later.on_images):
                break
            passed.append(each)
        casts = [index for index, name in enumerate(names) if name in _CASTS]
        works_on_floats = bool(casts) and operator.on_images > 1 and casts[-1] < len(names) - 1
        charges = case.charges_of([*passed, *[node] * works_on_floats])
        if not charges:
            continue
        width = _FLOAT_BYTES[dtype]
        # A copy takes time by the byte. Kernels also compute, so they gain less.
        after = case.changed(
            charges,
            lambda charge, width=width: charge.scaled(_cost_in_uint8(charge.operator, width)),  # type: ignore[misc]
        )
        yield Fix(
            "cast later",
            f"Cast to {dtype} at the end, not in {operator.label}",
            node.site,
            ".map(lambda images: fl.image.rescale(images, 1 / 255))",
            f"All that follows the cast handles {width} times the bytes. Keep images as uint8 until after "
            f"{(passed or [node])[-1].label()}.",
            after,
        )


def _cost_in_uint8(operator: Operator, width: int) -> float:
    return width**-0.5 if operator.on_images else 1 / width


def avoid_float64(case: Case) -> Iterator[Fix]:
    for node, operator in case.operators():
        above = filter(None, map(case.costs.of, node.inputs))
        if float_image(operator.arrays) == "float64" and all(
            float_image(s.arrays) != "float64" for s in above
        ):
            carriers = [
                each
                for each in [node, *case.below(node)]
                if (later := case.costs.of(each)) and float_image(later.arrays) == "float64"
            ]
            charges = case.charges_of(each for each in carriers if not each.has_effects)
            yield Fix(
                "float64",
                f"{operator.label} gives float64 images",
                node.site,
                "image / np.float32(255), or .astype(np.float32)",
                "They take twice the time and memory of float32. NumPy gives float64 for uint8 / 255.",
                case.changed(charges, lambda charge: charge.scaled(0.5)),
                is_worth_saying=True,
            )


def hold_small_elements(case: Case) -> Iterator[Fix]:
    """A shuffle's buffer or a cache, moved above maps that make elements larger."""
    for node, operator in case.operators():
        is_cache = node.freezes
        if not (is_cache or isinstance(node, Shuffle)) or not operator.bytes_in:
            continue
        best, smallest, above = None, operator.element_bytes / 2, node.inputs[0]
        while isinstance(above, Map) and (maker := case.costs.of(above)) is not None:
            # Below a cache a map runs in every epoch, so it has to be no more than a cast.
            if is_cache and not (maker.primitives and maker.on_images <= 1 and float_image(maker.arrays)):
                break
            if maker.elements and maker.bytes_in / maker.elements <= smallest:
                best, smallest = maker, 0.9 * maker.bytes_in / maker.elements
            above = above.input
        if best is None:
            continue
        small, large = best.bytes_in / best.elements, operator.element_bytes
        count = min(filter(None, [node.length(), getattr(node, "size", None)]), default=math.inf)
        held = (
            ""
            if count == math.inf
            else f", {units.size(count * small)} in all and not {units.size(count * large)}"
        )
        yield Fix(
            "hold small",
            f"Move {operator.label} above {best.label}",
            node.site,
            f".{operator.label}.map(…)",
            f"It would hold {units.size(small)} for each element and not {units.size(large)}{held}.",
            case.changed(case.charges_of([node]), lambda charge, by=small / large: charge.scaled(by)),  # type: ignore[misc]
            is_worth_saying=_WORTH_SAVING_BYTES < count * (large - small) < math.inf,
        )


def merge_warps(case: Case) -> Iterator[Fix]:
    warping = [(node, operator) for node, operator in case.operators() if _warps_in(operator)]
    count = sum(_warps_in(operator) for _, operator in warping)
    if count < 2:
        return

    def change(charge: Charge) -> Charge:
        # One operator's time is not split by function, so each of its image functions gets an equal share.
        costly = charge.operator.on_images - sum(name in _CASTS for name in charge.operator.primitives)
        share = _warps_in(charge.operator) / max(1, costly)
        return replace(charge, cpu=charge.cpu * (1 - share + share / count))

    names = [name for _, operator in warping for name in operator.primitives if name in WARPS]
    yield Fix(
        "merge warps",
        f"Merge {count} warps into one",
        warping[0][0].site,
        "fl.image.random_affine(images, degrees=…, zoom=…, translate=…, flip=…)",
        f"{' and '.join(names)} each resample the whole image. One warp does it all, and blurs less.",
        case.changed(case.charges_of(node for node, _ in warping), change),
    )


def _warps_in(operator: Operator) -> int:
    return sum(name in WARPS for name in operator.primitives)


def float_image(arrays: Arrays) -> str | None:
    """The dtype of the widest float array that is shaped like an image or a batch of them."""
    dtypes = [dtype for dtype, shape in arrays if dtype in _FLOAT_BYTES and _is_image(shape)]
    return max(dtypes, key=_FLOAT_BYTES.__getitem__, default=None)


def _has_bytes(arrays: Arrays) -> bool:
    return any(dtype == "uint8" and math.prod(shape) >= _FEWEST_PIXELS for dtype, shape in arrays)


def _is_image(shape: tuple[int, ...]) -> bool:
    if len(shape) < 3:
        return False
    return any(
        channels in (1, 3, 4) and height * width >= _FEWEST_PIXELS
        for height, width, channels in (shape[-3:], (*shape[-2:], shape[-3]))
    )
