"""Finds the part of a reply that a rendered prompt already holds: an open reasoning block, an empty one, a tag."""

from __future__ import annotations

from .links import FREE_TEXT, START, Links

_TAIL = 256  # characters


class Prefixes:
    def __init__(self, links: Links) -> None:
        self._links = links
        self.opener = self.closer = ""  # of reasoning
        for atom, follow in links.follow.items():
            if any(after.kind == "@reasoning" for after in follow):
                self.opener = atom.text
            if atom.kind == "@reasoning":
                self.closer = next((after.text for after in follow if after.text), "")
        self._markers = {atom.text.lstrip() for atom in links.follow if atom.is_marker}

    def of(self, prompt: str) -> str:
        """The longest end of `prompt` that is only markers and whitespace, and that a reply can begin with."""
        tail = prompt[-_TAIL:]
        starts = {index for marker in self._markers if (index := tail.rfind(marker)) >= 0}
        for start in sorted(starts):
            if self._begins_reply(text := tail[start:]):
                return text
            if text.rstrip() == self.closer and self._begins_reply(self.opener + text):
                return self.opener + text  # What was reasoned makes no difference.
        return ""

    def _begins_reply(self, text: str) -> bool:
        places = [(START, text)]
        for atom, rest in places:
            if not rest.strip():
                return True
            for after in self._links.follow.get(atom, ()):
                marker = after.text.strip()
                if after.kind in ("text", "ws", *FREE_TEXT) and rest.lstrip().startswith(marker):
                    place = (after, rest.lstrip().removeprefix(marker))
                    places += [] if place in places else [place]
        return False
