"""A model family's format, loaded from its grammar file."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from urllib.parse import quote, unquote

import constrained_grammars

from ..errors import GrammarError, SchemaError
from ..schema.request import Request
from .calls import Call
from .envelope import Envelope, Policy
from .ir import Term
from .links import Links, check
from .syntax import Source, hint


class Format:
    def __init__(self, name: str, text: str, filename: str, values: Mapping[str, str]) -> None:
        source = Source(text, filename, values)
        check(source.reply)
        self.name = name
        self.values = dict(values)
        self.parameters = source.parameters
        about, self.stop, self.never, self.detect = (
            [item.text for item in source.directives[directive]]
            for directive in ("about", "stop", "never", "detect")
        )
        self.about = " ".join(about)
        self.texts = {part.text for part in source.reply.walk() if part.text}
        markers = {text for text in self.texts if len(text.strip()) > 2}
        self._links = links = Links(source.reply)
        self._calls = {part: Call(part, markers) for part in source.reply.walk() if part.kind == "@call"}
        self._forbidden = source.directives["forbid"]
        self._envelopes: dict[Policy, Term] = {}
        self.reasoning_opener = self.reasoning_closer = ""
        for atom, follow in links.follow.items():
            if any(after.kind == "@reasoning" for after in follow):
                self.reasoning_opener = atom.text
            if atom.kind == "@reasoning":
                self.reasoning_closer = next((after.text for after in follow if after.text), "")

    def __str__(self) -> str:
        """What `load_format` takes to give this format again."""
        query = "&".join(f"{name}={quote(value, ':')}" for name, value in self.values.items())
        return f"{self.name}?{query}" if query else self.name

    def with_values(self, values: Mapping[str, str]) -> Format:
        return _load(self.name, tuple((self.values | dict(values)).items()))

    def check(self, request: Request) -> None:
        """Refuses a tool that has a name, a key or a member that this format can't write."""
        for call in self._calls.values():
            for tool in request.tools.values() if call.is_raw else ():
                if (call, "is writable") not in tool.terms:
                    call.check(tool)
                    tool.terms[call, "is writable"] = True

    def reply(self, policy: Policy) -> Term:
        if policy not in self._envelopes:
            envelope = Envelope(self._links, self._calls, self._forbidden, policy)
            if envelope.is_empty:
                raise SchemaError(f"the format {self.name!r} has no reply that meets this request")
            self._envelopes[policy] = envelope.term
        return self._envelopes[policy]

    def prefix_of(self, prompt: str) -> str:
        """The open or empty reasoning block that a rendered prompt ends in, if any."""
        opener, closer = re.escape(self.reasoning_opener), re.escape(self.reasoning_closer)
        found = (
            re.search(rf"({opener}\s*({closer}\s*)?|{closer}\s*)\Z", prompt[-256:])
            if opener and closer
            else None
        )
        return found[0] if found else ""


@cache
def builtin_formats() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(constrained_grammars.__file__).parent.glob("*.ebnf"))}


def load_format(description: str) -> Format:
    """`description` is a built-in name or the path of a grammar file, then perhaps `?parameter=value`."""
    if not isinstance(description, str | os.PathLike):
        raise GrammarError(f"a format is a name or a path, not {description!r:.40}")
    name, _, query = os.fspath(description).partition("?")
    if not query.isprintable():
        raise GrammarError(f"a format's parameters must be printable or percent-encoded, not {query!r:.40}")
    pairs = (item.partition("=") for item in query.split("&")) if query else ()
    return _load(name, tuple((key, unquote(value)) for key, _, value in pairs))


def _load(name: str, values: tuple[tuple[str, str], ...]) -> Format:
    if name in builtin_formats():
        return _read(name, builtin_formats()[name], values, None)
    path = Path(name)
    try:
        if not path.is_file():
            known = ", ".join(builtin_formats())
            raise GrammarError(
                f"{name!r} is neither a file nor one of the formats {known}{hint(name, builtin_formats())}"
            )
        status = path.stat()
        return _read(name, path, values, (status.st_ino, status.st_mtime_ns, status.st_size))
    except (OSError, UnicodeError) as error:
        raise GrammarError(f"can't read {name} as UTF-8 text: {error}") from None


@lru_cache(maxsize=64)
def _read(name: str, path: Path, values: tuple[tuple[str, str], ...], version: object) -> Format:
    return Format(name, path.read_text(encoding="utf-8-sig"), path.name, dict(values))
