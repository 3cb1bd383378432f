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


def propose(
    masker: Masker, step: Step, tokens: list[int], history: Any, prompt: Prompt, count: int
) -> list[int]:
    texts, threads = masker.texts, step.threads()
    if count < 1 or not threads:
        return []
    reply = bytearray().join(map(texts.__getitem__, tokens[-_RECALLED:]))
    begun = begun_text(_past(texts, tokens, history)) if is_in_text(threads) else b""
    start, size = len(reply), _TOKEN_BYTES * (min(count, LIMITS.draft_tokens) + 2)
    is_between = step.position is None and step.several is None  # two lexemes
    ways = step.state.entries() if is_between else likeliest(threads, begun, reply)
    guess(ways, begun, Clues(prompt, reply), size)
    if len(reply) == start:
        return []
    before = b"".join(map(texts.__getitem__, tokens[-_CONTEXT:]))
    guessed = bytes(reply[start : start + 4 * size])  # A word can be any length.
    return masker.vocabulary.encode(before, guessed)[:count]


def _past(texts: list[bytes], tokens: list[int], history: Any) -> Iterator[tuple[Any, bytes]]:
    for index in reversed(range(len(tokens))):
        threads = None
        if history and history[1] == index:
            threads, history = history[0].threads(), history[2]
        yield threads, texts[tokens[index]]
