"""What a tokenizer says about its model: the format, the format's parameters, the stop tokens, the turn markers."""

from __future__ import annotations

import re
from functools import cached_property
from typing import Any

from .errors import GrammarError
from .grammar.format import Format, builtin_formats, formats_called, load_format
from .probes import ANSWER, CALL, PROBES, QUESTION, Prober, Reading
from .tokens.vocabulary import Vocabulary

_ADVICE = "name a format, or write a grammar file and test it with `constrained check-format`"


class Evidence:
    """A tokenizer's chat template, as source and as rendered, and its added tokens."""

    def __init__(self, tokenizer: Any, vocabulary: Vocabulary) -> None:
        self._tokenizer = tokenizer
        self._special = vocabulary.special
        self._added = "\n".join(vocabulary.added)
        self.prober = Prober(vocabulary, tokenizer.eos_token)

    @cached_property
    def chat(self) -> str:
        """A conversation without tools. The special tokens in it mark roles and turns."""
        turns = (QUESTION, {"role": "assistant", "content": ANSWER.content}, QUESTION)
        system, render = {"role": "system", "content": "probe system"}, self.prober.render
        return render(system, *turns, add_generation_prompt=True) or render(*turns)

    @cached_property
    def _call(self) -> str:
        return "\n".join(self.prober.turns(CALL))

    @cached_property
    def _template(self) -> str:
        source = getattr(self._tokenizer, "chat_template", None) or ""
        turns = [turn for probe in PROBES for turn in self.prober.turns(probe)]
        return "\n".join([*turns, self.chat, *(source.values() if isinstance(source, dict) else [source])])

    def settle(self, format: Format) -> Format:
        """`format`, with each parameter that it leaves open read from the markers that hold it."""
        values = {}
        for name, markers in format.parameters.items():
            for marker in () if name in format.values else markers:
                before, _, after = map(re.escape, marker.partition(f"{{{name}}}"))
                # A template's source may hold a placeholder there, so it is not asked.
                found = re.search(
                    rf"{before}([^\s{after[:2]}]{{0,64}}){after}", f"{self._call}\n{self._added}"
                )
                if found and found[1]:
                    values[name] = found[1]
        return format.with_values(values) if values else format

    def stops(self, format: Format) -> set[str]:
        """The special tokens with which the template ends the turns that `format` reads."""
        if not self._reads_call(format):
            return set()
        return {reading.stop for reading in self._exact(format)} & self._special

    def named(self, description: str) -> Format:
        """A server's name for a parser can stand for two formats. The template then tells which is meant."""
        format = self.settle(load_format(description))
        if isinstance(description, str) and format.name in builtin_formats() and not self._reads_call(format):
            return next(filter(self._reads_call, map(load_format, formats_called(description))), format)
        return format

    def format(self) -> Format:
        """Of the formats that read the template's call, the one that reads most of its other turns."""
        formats = [self.settle(load_format(name)) for name in builtin_formats()]
        if not self._call:
            if not (marked := self._by_markers(formats)):
                raise GrammarError(
                    f"no chat template writes a call, and the markers fit none of the formats {_names(formats)}; "
                    f"{_ADVICE}"
                )
            return _only(marked)
        scores = {format: len(self._exact(format)) for format in formats if self._reads_call(format)}
        if not scores:
            raise self._unread(formats)
        best = [format for format, score in scores.items() if score == max(scores.values())]
        return _only(self._by_markers(best) or best)

    def _exact(self, format: Format) -> list[Reading]:
        readings = (self.prober.read(format, probe) for probe in PROBES)
        return [reading for reading in readings if reading and not reading.difference]

    def _reads_call(self, format: Format) -> bool:
        reading = self.prober.read(format, CALL)
        return reading is not None and not reading.difference

    def _by_markers(self, formats: list[Format]) -> list[Format]:
        """The formats with the most `%detect` markers, all of them present. The template's count first."""
        fitting: list[Format] = []
        for text in self._template, f"{self._template}\n{self._added}":
            fitting = fitting or [f for f in formats if f.detect and all(m in text for m in f.detect)]
        return [f for f in fitting if len(f.detect) == max(len(other.detect) for other in fitting)]

    def _unread(self, formats: list[Format]) -> GrammarError:
        readings = {format.name: self.prober.read(format, CALL) for format in formats}
        errors = {
            name: reading.difference for name, reading in readings.items() if reading and reading.difference
        }
        name = max(errors, key=lambda name: errors[name].position)
        return GrammarError(
            f"the chat template's calls, such as {errors[name].text!r:.300}, fit none of the formats "
            f"{_names(formats)}. {name} reads furthest: {errors[name]}. To go on, {_ADVICE}"
        )


def _only(formats: list[Format]) -> Format:
    if len(formats) > 1:
        raise GrammarError(f"the tokenizer fits the formats {_names(formats)} alike; name one of them")
    return formats[0]


def _names(formats: list[Format]) -> str:
    return ", ".join(format.name for format in formats)
