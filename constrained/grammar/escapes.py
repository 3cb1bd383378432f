"""The ways in which the inside of a quoted string is written. Raw text has None in their place."""

from __future__ import annotations

from ..schema import charsets

_CONTROLS = "".join(map(chr, range(0x20)))
_LETTERS = dict(zip('"\\\b\f\n\r\t', '"\\bfnrt', strict=True))


class Escapes:
    """`reserved` characters can't stand as they are. After a backslash comes one of `letters`, or a code.

    `codes` has the count of hex digits for each letter that starts one. All of it is written under `outer`.
    """

    __slots__ = ("_table", "codes", "letters", "outer", "plain", "quote", "reserved")

    def __init__(
        self, quote: str, reserved: str, letters: str, codes: dict[str, int], outer: Escapes | None = None
    ) -> None:
        reserved += quote + "\\"
        self.quote = quote
        self.reserved = reserved.encode()
        self.plain = charsets.complement(charsets.of(reserved))
        self.letters = _LETTERS | {letter: letter for letter in letters}
        self.codes = codes
        self.outer = outer
        self._table = {ord(c): "\\" + self.letters.get(c, f"u{ord(c):04x}") for c in reserved + "\n\r\t"}

    def write(self, text: str) -> str:
        """The usual spelling."""
        text = text.translate(self._table)
        return self.outer.write(text) if self.outer else text


JSON = Escapes('"', _CONTROLS, "/", {"u": 4})
JSON_IN_JSON = Escapes('"', _CONTROLS, "/", {"u": 4}, JSON)
# Some templates put a string between quotes as it is, so line breaks may stand unescaped.
PYTHON = tuple(Escapes(quote, "", "'", {"u": 4, "x": 2, "U": 8}) for quote in "\"'")
