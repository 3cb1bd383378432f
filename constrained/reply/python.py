"""Rewrites a Python literal as JSON while it streams. The automaton has checked it."""

from __future__ import annotations

import re
from json.encoder import encode_basestring

_ESCAPE = r"\\(?:x..|U.{8}|u[dD][89abAB].{8}|u(?![dD][89abAB]).{4}|[^xuU])"
# As much as can be rewritten now, by the quote that is open.
_READY = {quote: re.compile(rf"(?:[^\\{quote}]++|{_ESCAPE})*+", re.DOTALL) for quote in "'\""}
_READY[""] = re.compile(r"""(?:[^'"N]++|None)*+""")
_ESCAPES = re.compile(f"(?:{_ESCAPE})++")


def _decode(found: re.Match[str]) -> str:
    text = found[0].encode().decode("unicode_escape")
    return text.encode("utf-16", "surrogatepass").decode("utf-16")  # JSON's pairs are taken too.


class PythonLiteral:
    def __init__(self) -> None:
        self._quote = ""
        self._held = ""

    def convert(self, text: str) -> str:
        text, pieces, index = self._held + text, [], 0
        while True:
            piece = _READY[self._quote].match(text, index)[0]  # type: ignore[index]
            index += len(piece)
            if self._quote:
                pieces.append(encode_basestring(_ESCAPES.sub(_decode, piece))[1:-1])
            else:
                pieces.append(piece.replace("None", "null").replace("T", "t").replace("F", "f"))
            if not text.startswith(("'", '"'), index):
                self._held = text[index:]
                return "".join(pieces)
            self._quote = "" if self._quote else text[index]
            pieces.append('"')
            index += 1
