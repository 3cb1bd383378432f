"""Languages as expressions: the common ones by a formula, and any other as its automaton, a rule per state."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

from ...schema import charsets
from ...schema.charsets import Ranges
from ..escapes import Escapes
from ..ir import Chars, Words
from ..numbers import Numbers
from ..text import LINE_START, WHITESPACE, Blank, RawString
from . import ranges
from .notation import Expression, Rules, chain, characters, either, repeat, text

_Graph = dict[Any, dict[Any, Ranges]]  # from each node to others, by some characters
_MOST_STATES = 3000  # of one automaton. Texts that need more are left out.
_HEX = "[0-9a-fA-F]"
_ANY_UNIT = (  # after \u: any character beyond ASCII
    f'("00" [89a-fA-F] {_HEX} | "0" [1-9a-fA-F] {_HEX}{{2}} | [1-9a-cefA-CEF] {_HEX}{{3}} | [dD] [0-7] {_HEX}{{2}}'
    f" | [dD] [89abAB] {_HEX}{{2}} %s [dD] [c-fC-F] {_HEX}{{2}})"
)


class Lexemes:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._automata: dict[Any, Expression] = {}
        self._graphs: dict[Any, tuple[_Graph, dict[Any, int]]] = {}
        self._character = cache(self._spell)

    def expression(
        self, chars: Chars, after: Callable[[int], Expression], but: Words | None = None
    ) -> Expression:
        """A text of `chars` that isn't in `but`, and then what comes `after` its label."""
        language, state, escapes = chars.language, chars.state, chars.escapes
        excluded = frozenset(word.decode() for word in but.texts) if but else frozenset()
        if isinstance(language, Blank):
            blank = partial(repeat, self._character(charsets.of(WHITESPACE), escapes), 0, state)
            return chain(self._rules.name((Blank, state, escapes), "ws", blank), after(0))
        if isinstance(language, Numbers) and state == language.start:
            hint = "integer" if language.shape.integer else "number"
            return chain(self._rules.name(language, hint, partial(ranges.number, language.shape)), after(0))
        if isinstance(language, RawString) and (chars.least or chars.most is not None):
            return chain(self._counted_raw(chars, language), after(LINE_START))
        return self._text(chars, after, excluded, charsets.EVERYTHING)

    def _counted_raw(self, chars: Chars, language: RawString) -> Expression:
        """Watching for the closer while counting takes too many rules. A text that lacks one of its signs is safe."""
        watch, state = chars.state
        if watch.pending:
            return None
        plain = Chars(language.pattern, state, least=chars.least, most=chars.most)

        def lacking(characters: Iterable[str]) -> Expression:
            alphabets = (charsets.complement(charsets.of(character)) for character in characters)
            return either(self._text(plain, lambda label: "", frozenset(), allowed) for allowed in alphabets)

        closer = language.text.closer or [""]
        found = lacking(sign for sign in closer if not sign.isalnum())
        return lacking(closer) if found is None else found

    def _text(
        self, chars: Chars, after: Callable[[int], Expression], excluded: frozenset[str], allowed: Ranges
    ) -> Expression:
        language, state, escapes = chars.language, chars.state, chars.escapes
        moves = charsets.clip(language.moves(state), allowed)
        if not excluded and language.label(state) == 0 and all(target == state for _, _, target in moves):
            item = self._character(charsets.union(move[:2] for move in moves), escapes)
            return chain(repeat(item, chars.least, chars.most), after(0))
        start = (state, chars.least, chars.most, excluded)
        if (language, start, allowed) not in self._graphs:
            self._graphs[language, start, allowed] = _explore(language, start, allowed)
        graph, labels = self._graphs[language, start, allowed]
        tails = {label: after(label) for label in sorted(set(labels.values()))}
        end: Expression = ""
        if len(set(tails.values())) == 1:  # Then the automaton's rules can serve other places too.
            end, tails = tails[min(tails)], dict.fromkeys(tails, "")
        hint = (
            "raw" if isinstance(language, RawString) else language.description.removeprefix("a ").split()[0]
        )
        key = (language, allowed, escapes, *tails.items())
        if (key, start) not in self._automata:
            ends = {node: tails[label] for node, label in labels.items()}
            self._automata[key, start] = self._automaton(key, graph, ends, escapes, hint)
        return chain(self._automata[key, start], end)

    def _automaton(
        self, key: Any, graph: _Graph, ends: dict[Any, Expression], escapes: Escapes | None, hint: str
    ) -> Expression:
        leaders = defaultdict(list)
        for node, edges in graph.items():
            for target in edges:
                leaders[target].append(node)
        live = {node for node, end in ends.items() if end is not None}
        todo = list(live)
        while todo:
            found = set(leaders[todo.pop()]) - live
            live |= found
            todo += found

        def name(node: Any) -> str:
            return self._rules.name((key, node), hint, partial(body, node), is_detail=True)

        def body(node: Any) -> Expression:
            edges = {
                to: self._character(members, escapes) for to, members in graph[node].items() if to in live
            }
            loop = repeat(edges.pop(node, None), 0, None)
            return chain(
                loop, either([*(chain(item, name(to)) for to, item in edges.items()), ends.get(node)])
            )

        start = next(iter(graph))
        return name(start) if start in live else None

    def _spell(self, members: Ranges, escapes: Escapes | None) -> Expression:
        """Escapes are printed for control characters and signs, and for all that isn't ASCII if all that is allowed."""
        if not escapes:
            return characters(members)
        outer = escapes.outer
        letters = [letter for c, letter in escapes.letters.items() if charsets.contains(members, ord(c))]
        controls = [code for code in range(0x20) if charsets.contains(members, code)]
        digits = either(
            [f"[01] {_HEX}"]
            if len(controls) == 0x20
            else [text(f"{code:02x}") for code in controls if chr(code) not in escapes.letters]
        )
        options = [self._character(charsets.of(letters), outer)]
        options += [chain(text(letter + "0" * (size - 2)), digits) for letter, size in escapes.codes.items()]
        if not charsets.complement([(0, 0x7F), *members]):
            options.append(chain('"u"', _ANY_UNIT % text("\\u", outer)))
        plain = charsets.union(
            move[:2] for move in charsets.clip([(*pair, 0) for pair in members], escapes.plain)
        )
        whole = either([self._character(plain, outer), chain(text("\\", outer), either(options))])
        return self._rules.name((members, escapes), "char", lambda: whole) if len(whole or "") > 60 else whole


def _explore(language: Any, start: Any, allowed: Ranges) -> tuple[_Graph, dict[Any, int]]:
    """Breadth first. A node is a state, the bounds on what is left, and the ends of the excluded words."""
    nodes, labels = [start], {}
    graph: _Graph = {start: {}}
    for node in nodes:
        state, least, most, excluded = node
        label = language.label(state)
        if label is not None and not least and "" not in excluded:
            labels[node] = label
        moves = charsets.clip(language.moves(state), allowed) if most != 0 else []
        firsts = sorted({word[0] for word in excluded if word})
        groups = [(charsets.of(c), frozenset(word[1:] for word in excluded if word[:1] == c)) for c in firsts]
        edges = defaultdict(list)
        for members, rest in [*groups, (charsets.complement(charsets.of(firsts)), frozenset())]:
            for low, high, after in charsets.clip(moves, members):
                target = (after, max(least - 1, 0), most and most - 1, rest)
                if target not in graph and len(nodes) < _MOST_STATES:
                    graph[target] = {}
                    nodes.append(target)
                if target in graph:
                    edges[target].append((low, high))
        graph[node] = {target: charsets.union(found) for target, found in edges.items()}
    return graph, labels
