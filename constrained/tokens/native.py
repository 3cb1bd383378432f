"""Tokenizers that are a transformers front for their maker's own library.

Such a front lists no added tokens, writes a token that is half a character as U+FFFD, and encodes the text of
a control token as ordinary text. So the tokenizer behind it is asked instead.
"""

from __future__ import annotations

import re
from typing import Any

ANCHOR = "\0"  # Tokenizers treat the start of a text specially. This merges with nothing.


def unwrapped(tokenizer: Any) -> Any:
    """The transformers tokenizer in a server's wrapper, which hides its special tokens. Any other as it is."""
    return getattr(tokenizer, "transformers_tokenizer", tokenizer)


def is_native(tokenizer: Any) -> bool:
    return hasattr(getattr(tokenizer, "tokenizer", None), "instruct_tokenizer")


class Native:
    """`pieces[id]` is a token's name. `texts` are the bytes, or None where the names spell them."""

    def __init__(self, tokenizer: Any) -> None:
        inner = tokenizer.tokenizer.instruct_tokenizer.tokenizer
        self.pieces: list[str] = inner.vocab()
        self.controls = {
            piece: index
            for index, piece in enumerate(self.pieces)
            if inner.is_special(index) or index == inner.unk_id
        }
        self.texts: list[bytes] | None = None
        if hasattr(inner, "id_to_byte_piece"):
            self.texts = [inner.id_to_byte_piece(index) for index in range(len(self.pieces))]
        longest_first = sorted(self.controls, key=len, reverse=True)
        self._control = re.compile(f"({'|'.join(map(re.escape, longest_first))})")
        self._inner = inner
        # Some put a space before a text. An anchor then takes that space, and is cut off with it.
        anchor = inner.encode(ANCHOR, bos=False, eos=False)
        self._lead, self._cut = (ANCHOR, len(anchor)) if len(anchor) > 1 else ("", 0)

    def encode(self, text: str) -> list[int]:
        """With each control token as itself, and no space put before anything."""
        ids: list[int] = []
        for part in filter(None, self._control.split(text)):
            if part in self.controls:
                ids.append(self.controls[part])
            else:
                ids += self._inner.encode(self._lead + part, bos=False, eos=False)[self._cut :]
        return ids
