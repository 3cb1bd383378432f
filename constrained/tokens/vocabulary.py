"""What each token of a transformers tokenizer is, in bytes."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from ..errors import TokenizerError
from .native import ANCHOR, Native, is_native

_ANCHOR = ANCHOR.encode()
_CONTINUATIONS = bytes(range(0x80, 0xC0))
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
# Byte-level vocabularies write printable bytes as themselves, and the others as U+0100 and up, in order.
_UNPRINTABLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_BYTE_LEVEL = {0x100 + index: byte for index, byte in enumerate(_UNPRINTABLE)}


class Vocabulary:
    """`texts[id]` is empty for an id without bytes. Added tokens count as their text, special or not."""

    def __init__(self, tokenizer: Any, size: int | None) -> None:
        self._native = native = Native(tokenizer) if is_native(tokenizer) else None
        if native:
            ids = {piece: index for index, piece in enumerate(native.pieces)} | native.controls
            added, special = native.controls, set(native.controls)
        elif hasattr(tokenizer, "added_tokens_decoder"):
            ids, tokens = tokenizer.get_vocab(), tokenizer.added_tokens_decoder
            added = {token.content: index for index, token in tokens.items()}
            special = {token.content for token in tokens.values() if token.special}
        else:
            raise TokenizerError(f"expected a transformers tokenizer, not {type(tokenizer).__name__}")
        self.size = max(ids.values()) + 1 if size is None else size
        self.added = {
            text: index
            for text, index in added.items()
            if index < self.size and not _BYTE_TOKEN.fullmatch(text)
        }
        self.special = special & self.added.keys()
        decode = _from_byte_fallback if "<0x0A>" in ids else _from_byte_level
        self.texts = [b""] * self.size
        if native and native.texts:
            self.texts[: len(native.texts)] = native.texts[: self.size]
        else:
            for token, index in ids.items():
                if index < self.size:
                    self.texts[index] = decode(token)
        for text, index in self.added.items():
            if decode is _from_byte_level or text in self.special:  # Some add runs of the sign for a space.
                self.texts[index] = text.encode()
        single = {text for text in self.texts if len(text) == 1}
        for byte in (0x0A, *range(0x20, 0x7F)):
            if bytes((byte,)) not in single:
                raise TokenizerError(
                    f"no token is {chr(byte)!r}; the tokenizer must be byte-level or have byte fallback, "
                    "and vocab_size must cover it"
                )
        self._ids = ids
        self._tokenizer = tokenizer

    def encode(self, before: bytes, data: bytes) -> list[int]:
        """The tokenizer's own spelling of `data`, as it is after `before` if a token starts there.

        It stops short of anything that the tokenizer would change, and of half a character.
        """
        text = (_ANCHOR + before + data).decode(errors="ignore")
        if self._native:
            ids = self._native.encode(text)
        elif backend := getattr(self._tokenizer, "backend_tokenizer", None):
            # The wrapper's `encode` would reset the padding, under other threads that are using it.
            ids = backend.encode(text, add_special_tokens=False).ids
        else:
            ids = self._tokenizer.encode(text, add_special_tokens=False)
        pieces = [self.texts[token] if token < self.size else b"\xff" for token in ids]
        # This passes over left padding, a prefix space, and the half of a character that `before` may start with.
        before = before.lstrip(_CONTINUATIONS)
        offset, tokens = -b"".join(pieces).find(_ANCHOR) - 1 - len(before), list[int]()
        for token, piece in zip(ids, pieces, strict=True):
            if offset >= 0:
                if (offset and not tokens) or not (piece and data.startswith(piece, offset)):
                    break
                tokens.append(token)
            offset += len(piece)
        return self.encode(b"", data) if before and not tokens else tokens

    def render(self, messages: Any, **options: Any) -> Any:
        """A conversation as the chat template writes it."""
        apply = self._tokenizer.apply_chat_template
        if self._native:  # It renders tokens. As text it would give their names.
            ids = apply(messages, tokenize=True, return_dict=False, **options)
            return self.join(ids).decode(errors="replace")
        return apply(messages, tokenize=False, **options)

    def join(self, tokens: Iterable[int]) -> bytes:
        """Ids past the vocabulary stand for images and the like, and have no bytes."""
        texts, size = self.texts, self.size
        return b"".join([texts[token] for token in tokens if 0 <= token < size])

    def ids_of(self, tokens: Iterable[str | None]) -> frozenset[int]:
        """The ids of those of `tokens` that are in the vocabulary."""
        found = (self._ids.get(token) for token in tokens if token)
        return frozenset(index for index in found if index is not None and index < self.size)


def _from_byte_level(token: str) -> bytes:
    try:
        return token.translate(_BYTE_LEVEL).encode("latin-1")
    except UnicodeEncodeError:  # A marker kept in the vocabulary as plain text.
        return token.encode()


def _from_byte_fallback(token: str) -> bytes:
    found = _BYTE_TOKEN.fullmatch(token)
    return bytes.fromhex(found[1]) if found else token.replace("\u2581", " ").encode()
