"""Looks a stretch of text up in a short list of words."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.cpu.jit import inline
from feedline.kernels.cpu.spans import Span, load8, load64

NOT_FOUND = -1


def word_list(words: Sequence[bytes]) -> NDArray[np.uint8]:
    """Where each word starts and where the last ends, in 8 bytes each, and then the words."""
    edges = np.cumsum([8 * (len(words) + 1), *map(len, words)], dtype=np.int64)
    return np.frombuffer(edges.tobytes() + b"".join(words), np.uint8)


@inline
def find_word(data: Span, start: int, length: int, words: Span, guess: int) -> int:
    """Its number in a `word_list`. The search begins at `guess`."""
    count = load64(words, 0) // 8 - 1
    for step in range(count):
        word = guess + step - (count if guess + step >= count else 0)
        first = load64(words, 8 * word)
        if load64(words, 8 * word + 8) - first == length:
            at = 0
            while at < length and load8(data, start + at) == load8(words, first + at):
                at += 1
            if at == length:
                return word
    return NOT_FOUND
