"""Reads what a function's bytecode does, without knowing what its names stand for."""

from __future__ import annotations

import dis
import functools
import types
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from feedline.compiler.instructions import Instruction, instructions_of

# Instructions that touch only the stack, local variables and new objects, in Python 3.12 to 3.15.
_HARMLESS = frozenset(
    """BINARY_OP BINARY_SLICE BINARY_SUBSCR BUILD_CONST_KEY_MAP BUILD_LIST BUILD_MAP BUILD_SET BUILD_SLICE
    BUILD_STRING BUILD_TUPLE CALL CALL_FUNCTION_EX CALL_INTRINSIC_1 CALL_KW CHECK_EXC_MATCH COMPARE_OP
    CONTAINS_OP CONVERT_VALUE COPY COPY_FREE_VARS DELETE_FAST DELETE_SUBSCR DICT_MERGE DICT_UPDATE END_FOR
    FORMAT_SIMPLE FORMAT_VALUE FORMAT_WITH_SPEC FOR_ITER GET_ITER IS_OP JUMP_BACKWARD
    JUMP_BACKWARD_NO_INTERRUPT JUMP_FORWARD KW_NAMES LIST_APPEND LIST_EXTEND LOAD_ASSERTION_ERROR LOAD_ATTR
    LOAD_CLOSURE LOAD_CONST LOAD_DEREF LOAD_FAST LOAD_FAST_AND_CLEAR LOAD_FAST_CHECK LOAD_GLOBAL
    LOAD_SMALL_INT MAKE_CELL MAKE_FUNCTION MAP_ADD POP_EXCEPT POP_ITER POP_TOP PUSH_EXC_INFO PUSH_NULL
    RAISE_VARARGS RERAISE RETURN_CONST RETURN_GENERATOR RETURN_VALUE SET_ADD SET_FUNCTION_ATTRIBUTE
    SET_UPDATE STORE_DEREF STORE_FAST STORE_SLICE STORE_SUBSCR SWAP TO_BOOL UNARY_INVERT UNARY_NEGATIVE
    UNARY_NOT UNARY_POSITIVE UNPACK_EX UNPACK_SEQUENCE YIELD_VALUE""".split()  # noqa: SIM905
)
_ITEM_WRITES = frozenset({"STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR"})
_REASONS = {
    "STORE_GLOBAL": "assigns to the global {}",
    "DELETE_GLOBAL": "deletes the global {}",
    "STORE_ATTR": "assigns to the attribute .{}",
    "DELETE_ATTR": "deletes the attribute .{}",
    "IMPORT_NAME": "imports {}",
    "BEFORE_WITH": "has a with statement",
    "LOAD_SPECIAL": "has a with statement",
}

Scopes = dict[str, Literal["free", "local"]]


class Use(NamedTuple):
    """What happens to a value that was just loaded."""

    # "read": an operand that is not kept. "lookup": indexed. "written": an item or attribute is assigned.
    kind: Literal["called", "argument", "read", "lookup", "written", "unknown"]
    call: int = -1  # which call, for "called" and "argument"
    positional: int = 0  # how many arguments that call gives by position
    then: Use | None = None  # what happens to the result, for "called" and an indexing "lookup"
    merges: bool = False  # a "read" by `|`, whose result shares the items of a dict


class Reference(NamedTuple):
    """A name, and the attributes that are looked up on it straight away."""

    scope: Literal["global", "free", "local"]
    path: tuple[str, ...]
    use: Use


@dataclass
class Facts:
    """About one function, with the lambdas and comprehensions inside it."""

    followed: set[str] = field(default_factory=set)  # the parameters that are never assigned to
    references: list[Reference] = field(default_factory=list)  # to globals, free variables and those
    attributes: list[tuple[str, Use]] = field(default_factory=list)  # looked up on values not named above
    keywords: set[str] = field(default_factory=set)
    effect: str | None = None  # something it does that is never pure
    assigns_outside: str | None = None
    assigned_outside: set[str] = field(default_factory=set)  # globals and nonlocals
    writes_items: bool = False
    builds_sets: bool = False
    untraceable: str | None = None
    calls: int = 0  # numbers the calls of nested code apart


@functools.lru_cache(maxsize=4096)
def facts_of(code: types.CodeType) -> Facts:
    count = code.co_argcount + code.co_kwonlyargcount
    facts = Facts(set(code.co_varnames[:count]) - _assigned(code))
    scopes: Scopes = dict.fromkeys(code.co_freevars, "free")
    scopes |= dict.fromkeys(facts.followed, "local")
    _read(code, scopes, facts)
    return facts


def _assigned(code: types.CodeType) -> set[object]:
    stores = ("STORE_FAST", "STORE_DEREF", "DELETE_FAST")
    own = {instruction.value for instruction in instructions_of(code) if instruction.name in stores}
    return own.union(*[_assigned(inner) & set(inner.co_freevars) for inner in _nested(code)])


def _nested(code: types.CodeType) -> list[types.CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]


def _read(code: types.CodeType, scopes: Scopes, facts: Facts) -> None:
    instructions = instructions_of(code)
    index = 0
    while index < len(instructions):
        name, value = instructions[index][:2]
        named = name in ("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_DEREF") and value in scopes
        if name == "LOAD_GLOBAL" or named:
            path = [str(value)]
            while _continues_path(instructions[index + 1]):
                index += 1
                path.append(str(instructions[index].value))
            scope = scopes[path[0]] if named else "global"
            facts.references.append(Reference(scope, tuple(path), _use(instructions, index, facts.calls)))
        elif name == "LOAD_ATTR":
            facts.attributes.append((str(value), _use(instructions, index, facts.calls)))
        else:
            _note(instructions, index, scopes, facts)
        index += 1
    facts.calls += len(instructions)
    for inner in _nested(code):
        _read(inner, {name: scopes[name] for name in inner.co_freevars if name in scopes}, facts)


def _continues_path(instruction: Instruction) -> bool:
    return instruction.name == "LOAD_ATTR" and not instruction.is_target


def _note(instructions: Sequence[Instruction], index: int, scopes: Scopes, facts: Facts) -> None:
    name, value = instructions[index][:2]
    if name == "STORE_DEREF" and scopes.get(str(value)) == "free":
        facts.effect = facts.assigns_outside = f"assigns to the nonlocal {value}"
        facts.assigned_outside.add(str(value))
    elif name not in _HARMLESS and not name.startswith("POP_JUMP_"):
        reason = _REASONS.get(name, f"uses the instruction {name}").format(value)
        facts.effect = facts.effect or reason
        if name.endswith("_GLOBAL"):
            facts.assigns_outside = reason
            facts.assigned_outside.add(str(value))
    elif name in _ITEM_WRITES or _is_in_place(instructions[index]):
        facts.writes_items = True
    elif name == "PUSH_EXC_INFO" and any(i.name in ("CHECK_EXC_MATCH", "POP_EXCEPT") for i in instructions):
        facts.untraceable = "catches exceptions"
    elif name == "IS_OP" and instructions[index - 1][:2] != ("LOAD_CONST", None):
        facts.untraceable = "compares with `is`"
    elif name in ("BUILD_SET", "SET_ADD") or (
        isinstance(value, frozenset) and instructions[index + 1].name != "CONTAINS_OP"
    ):
        facts.builds_sets = True
    elif isinstance(value, tuple | str) and _may_be_keywords(instructions, index):
        facts.keywords.update(word for word in _flat(value) if isinstance(word, str))


def _may_be_keywords(instructions: Sequence[Instruction], index: int) -> bool:
    """Keywords, or the keys of a dict that may be used as keywords."""
    name = instructions[index].name
    return name == "KW_NAMES" or (
        name == "LOAD_CONST" and any(i.name in ("CALL_KW", "DICT_MERGE") for i in instructions[index:])
    )


def _flat(value: tuple[object, ...] | str) -> tuple[object, ...]:
    return (value,) if isinstance(value, str) else value


def _is_in_place(instruction: Instruction) -> bool:
    return instruction.name == "BINARY_OP" and instruction.text.endswith("=")


def _use(instructions: Sequence[Instruction], loaded: int, first_call: int) -> Use:
    """Follows the stack from a load to the instruction that takes the value off it."""
    above = keywords = skip_to = 0
    for index in range(loaded + 1, len(instructions)):
        instruction = name, value, effect, text, _ = instructions[index]
        if index < skip_to:
            continue
        if name == "LOAD_FAST_AND_CLEAR" and not instruction.is_target:
            # A comprehension, which replaces what it goes through with its result.
            if not above:
                return Use("lookup")
            skip_to = _after_comprehension(instructions, index)
            continue
        if name == "KW_NAMES" or (name == "LOAD_CONST" and instructions[index + 1].name == "CALL_KW"):
            keywords = len(value)  # type: ignore[arg-type]
            continue
        if name == "PUSH_NULL" and index == loaded + 1 and _NULL_FOLLOWS_CALLEE:
            continue
        if name == "COPY" and _begins_update(instructions[index:]):
            return Use("written" if value == above + 1 else "unknown")
        if "JUMP" in name or name in ("COPY", "SWAP", "FOR_ITER") or instruction.is_target:
            break
        if name in ("CALL", "CALL_KW"):
            assert isinstance(value, int)
            if value > above:
                return Use("argument", first_call + index, value - keywords)
            if value == above:
                then = _use(instructions, index, first_call)
                return Use("called", first_call + index, value - keywords, then)
            above, keywords = above - value - 1, 0
        elif above + effect > 0:
            above += effect
        elif name == "BINARY_SUBSCR" or name == "BINARY_SLICE" or text == "[]":
            indexed = above == -effect
            return Use("lookup", then=_use(instructions, index, first_call)) if indexed else Use("read")
        elif name == "GET_ITER":
            return Use("lookup")
        elif name in ("COMPARE_OP", "CONTAINS_OP", "IS_OP", "BINARY_OP"):
            writes = above and _is_in_place(instruction)
            return Use("written") if writes else Use("read", merges=text.startswith("|"))
        elif name in _ITEM_WRITES or name in ("STORE_ATTR", "DELETE_ATTR"):
            container = 0 if name.endswith("_ATTR") else 2 if name == "STORE_SLICE" else 1
            return Use("written" if above == container else "unknown")
        else:
            break
    return Use("unknown")


def _after_comprehension(instructions: Sequence[Instruction], start: int) -> int:
    """Past the loop, and the stores that give its variables their old values back. If unsure, the end."""
    names = [instruction.name for instruction in instructions[start:]]
    variables, depth = names[: names.index("SWAP")].count("LOAD_FAST_AND_CLEAR"), 0
    for index, name in enumerate(names):
        depth += (name == "FOR_ITER") - (name == "END_FOR")
        if name == "END_FOR" and not depth:
            ending = ["END_FOR", "POP_ITER", "SWAP", *["STORE_FAST"] * variables]
            return start + (index + len(ending) if names[index:][: len(ending)] == ending else len(names))
    return len(instructions)


def _begins_update(instructions: Sequence[Instruction]) -> bool:
    """Whether this COPY is the start of `x.n += 1` or `x[i] += 1`, and not of `with x` or `y = z = x`."""
    copy, following = instructions[:2]
    return following.name == "LOAD_ATTR" if copy.value == 1 else following[:2] == copy[:2]


_NULL_FOLLOWS_CALLEE = "CALL_KW" in dis.opmap
