"""A model family's format, loaded from its grammar file."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from urllib.parse import quote, unquote

import constrained_grammars

from ..errors import GrammarError, SchemaError
from ..schema.request import Request
from .bare import Lead
from .calls import Call
from .checks import check
from .envelope import Envelope, Policy
from .ids import Ids
from .ir import Term
from .links import Links
from .prefixes import Prefixes
from .syntax import Source, hint


class Format:
    def __init__(self, name: str, text: str, filename: str, values: Mapping[str, str]) -> None:
        source = Source(text, filename, values)
        check(source.reply)
        self.name = name
        self.values = dict(values)
        self.parameters = source.parameters
        about, self.aliases, self.stop, self.never, self.detect = (
            [item.text for item in source.directives[directive]]
            for directive in ("about", "alias", "stop", "never", "detect")
        )
        self.about = " ".join(about)
        parts = list(source.reply.walk())
        self.texts = {part.text for part in parts if part.text}
        markers = {part.text for part in parts if part.is_marker}
        self._links, deep = Links(source.reply), Links(source.reply, deep=True)
        trees = {part.place: part for part in parts if part.kind == "@call"}  # A rule's copies are one call.
        calls = {place: Call(tree, markers) for place, tree in trees.items()}
        self._calls = {part: calls[part.place] for part in parts if part.kind == "@call"}
        self._raw_calls = [call for call in calls.values() if call.is_raw]
        self._leads = {
            part: [Lead(way, deep) for way in deep.leads(part)] for part in parts if part.kind == "@bare"
        }
        with_ids = [tree for tree in trees.values() if any(part.kind == "@id" for part in tree.walk())]
        self.ids = Ids(with_ids) if with_ids else None
        self._forbidden = source.directives["forbid"]
        self._envelopes: dict[Policy, Term] = {}
        prefixes = Prefixes(self._links)
        self.prefix_of = prefixes.of
        self.reasoning_opener, self.reasoning_closer = prefixes.opener, prefixes.closer

    def __str__(self) -> str:
        """What `load_format` takes to give this format again."""
        query = "&".join(f"{name}={quote(value, ':')}" for name, value in self.values.items())
        return f"{self.name}?{query}" if query else self.name

    def with_values(self, values: Mapping[str, str]) -> Format:
        return _load(self.name, tuple((self.values | dict(values)).items()))

    def check(self, request: Request) -> None:
        """Refuses a tool that has a name, a key or a member that this format can't write."""
        for call in self._raw_calls:
            for tool in request.tools.values():
                if (call, "is writable") not in tool.terms:
                    call.check(tool)
                    tool.terms[call, "is writable"] = True

    def reply(self, policy: Policy) -> Term:
        if policy not in self._envelopes:
            envelope = Envelope(self._links, self._calls, self._leads, self._forbidden, policy)
            if envelope.is_empty:
                raise SchemaError(f"the format {self.name!r} has no reply that meets this request")
            self._envelopes[policy] = envelope.term
        return self._envelopes[policy]


@cache
def builtin_formats() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(constrained_grammars.__file__).parent.glob("*.ebnf"))}


def formats_called(name: str) -> list[str]:
    """The built-in formats that have this name or this alias."""
    return [other for other in builtin_formats() if name == other or name in _load(other, ()).aliases]


def load_format(description: str) -> Format:
    """`description` is a built-in name, an alias or the path of a grammar file, then perhaps `?parameter=value`."""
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
            if found := formats_called(name):
                return _load(found[0], values)
            known = ", ".join(builtin_formats())
            raise GrammarError(
                f"{name!r} is neither a file nor one of the formats {known}{hint(name, builtin_formats())}"
            )
        status = path.stat()
        return _read(name, path, values, (status.st_ino, status.st_mtime_ns, status.st_size))
    except (OSError, UnicodeError) as error:
        raise GrammarError(f"can't read {name} as UTF-8 text: {error}") from None


@lru_cache(maxsize=128)
def _read(name: str, path: Path, values: tuple[tuple[str, str], ...], version: object) -> Format:
    return Format(name, path.read_text(encoding="utf-8-sig"), path.name, dict(values))
