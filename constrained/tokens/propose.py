"""The grammar as drafter: a guess at the reply's next bytes, in the tokens that a model would write."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ..drafts.clues import Clues
from ..drafts.guess import begun_text, guess, is_in_text, likeliest
from ..drafts.prompt import PROMPT_BYTES, Prompt
from ..limits import LIMITS
from .masks import Masker
from .steps import Step

_RECALLED = 1024  # tokens of the reply that a guess looks back on
_CONTEXT = 3  # tokens that are spelled again with the guess, since a token's ends depend on its neighbours
_TOKEN_BYTES = 6  # more than the average


def read_prompt(masker: Masker, prompt: str | Sequence[int]) -> Prompt:
    texts = masker.texts
    if isinstance(prompt, str):
        text = prompt[-PROMPT_BYTES:].encode(errors="replace")
    else:
        text = masker.vocabulary.join(prompt[-PROMPT_BYTES // 4 :])
    return Prompt(text, [texts[token] for token in sorted(masker.silent) if texts[token]])


def propose(masker: Masker, step: Step, past: list[Any], prompt: Prompt, count: int) -> list[int]:
    """`past` is a Matcher's."""
    texts, threads = masker.texts, step.threads()
    if count < 1 or not threads:
        return []
    pieces = [texts[item] for item in past[-2 * _RECALLED :] if type(item) is not Step][-_RECALLED:]
    reply = bytearray().join(pieces)
    begun = begun_text(_backwards(texts, past)) if is_in_text(threads) else b""
    start, size = len(reply), _TOKEN_BYTES * (min(count, LIMITS.draft_tokens) + 2)
    is_between = step.position is None and step.several is None  # two lexemes
    ways = step.state.entries() if is_between else likeliest(threads, begun, reply)
    guess(ways, begun, Clues(prompt, reply), size)
    if len(reply) == start:
        return []
    before = b"".join(pieces[-_CONTEXT:])
    guessed = bytes(reply[start : start + 4 * size])  # A word can be any length.
    return masker.vocabulary.encode(before, guessed)[:count]


def _backwards(texts: list[bytes], past: list[Any]) -> Iterator[tuple[Any, bytes]]:
    for index in reversed(range(len(past))):
        if type(past[index]) is not Step:
            has_left = index and type(past[index - 1]) is Step
            yield past[index - 1].threads() if has_left else None, texts[past[index]]
