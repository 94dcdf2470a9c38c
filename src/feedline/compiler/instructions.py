"""A function's bytecode, without most of what differs from one version of Python to the next."""

from __future__ import annotations

import dis
import functools
import sys
import types
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_IGNORED = frozenset({"CACHE", "EXTENDED_ARG", "NOP", "NOT_TAKEN", "RESUME"})
_WITH_SHORTCUTS = frozenset({"tuple", "list", "set", repr(any), repr(all)})
_GENERATORS_GET_ITERABLES = sys.version_info >= (3, 15)  # where they got iterators


class Instruction(NamedTuple):
    name: str
    value: object
    effect: int  # on the depth of the stack
    text: str = ""
    is_target: bool = False


@functools.lru_cache(maxsize=256)
def instructions_of(code: types.CodeType) -> list[Instruction]:
    """The instructions in one spelling for all versions, with those that do two things taken apart."""
    result: list[Instruction] = []
    kept = list(_without_shortcuts(list(dis.get_instructions(code))))
    targets = {found.argval for found in kept if found.opcode in dis.hasjrel}
    targets |= {entry.target for entry in dis.Bytecode(code).exception_entries}  # type: ignore[attr-defined]
    is_target = False
    for found in kept:
        name, value = found.opname.replace("_BORROW", "").replace("COMMON_CONSTANT", "CONST"), found.argval
        is_target = is_target or found.offset in targets
        if name in _IGNORED:
            continue
        if _GENERATORS_GET_ITERABLES and (name, value) == ("CALL", 0) and not _ends_callee(result[-1]):
            result.append(Instruction("GET_ITER", None, 0, "", is_target))
        if name.count("_FAST") == 2:
            for verb, variable in zip(name.split("_")[::2], value):
                result.append(
                    Instruction(f"{verb}_FAST", variable, 1 if verb == "LOAD" else -1, "", is_target)
                )
                is_target = False
        else:
            value = code.co_consts[found.arg or 0] if name == "KW_NAMES" else value
            effect = 0 if name == "GET_ITER" else dis.stack_effect(found.opcode, found.arg, jump=False)
            result.append(Instruction(name, value, effect, found.argrepr, is_target))
        is_target = False
    return [*result, Instruction("RETURN_VALUE", None, -1)]


def _ends_callee(instruction: Instruction) -> bool:
    """If not, a call with no arguments starts a generator expression on the value before it."""
    return instruction.name == "PUSH_NULL" or "+ NULL" in instruction.text


def _without_shortcuts(instructions: Sequence[dis.Instruction]) -> Iterator[dis.Instruction]:
    """`any(… for …)` and its like are compiled twice: as a loop if `any` is the built-in, else as a call."""
    call_offset = 0
    for index, found in enumerate(instructions):
        if found.opname == "COPY" and found.offset >= call_offset:
            test = [each for each in instructions[index + 1 : index + 6] if each.opname not in _IGNORED][:3]
            is_test = [each.opname for each in test] == ["LOAD_COMMON_CONSTANT", "IS_OP", "POP_JUMP_IF_FALSE"]
            if is_test and test[0].argrepr in _WITH_SHORTCUTS:
                call_offset = test[2].argval
        if found.offset >= call_offset:
            yield found
