"""Random requests, and random walks under their masks."""

from functools import cache

import numpy as np

from constrained import ReplySpec
from constrained.automaton.positions import Word
from constrained.automaton.states import STOP
from constrained.drafts.prompt import spell

from . import replies, schemas
from .support import allowed


def request(random, format):
    """A random spec, and a function that writes a valid reply to it, with the message that it must give."""
    random.is_all_raw = format == "minimax_m3"
    tools, make_call = schemas.tools(random)
    named = tools[0]["function"]["name"]
    choice = random.choice(["auto", "auto", "required", "named", "none"])
    parallel = random.random() < 0.7
    family = replies.FAMILIES[format]
    state = random.choice(["open", "closed", "unopened"]) if family.thought else "unopened"
    prefix = family.thought.format("") if state == "closed" else replies.opener(format) * (state == "open")

    def write():
        count = random.randint(
            choice in ("required", "named"),
            min(3, family.most_calls) if parallel and choice != "named" else 1,
        )
        calls = []
        while choice != "none" and len(calls) < count:
            calls += [call for call in [make_call()] if choice != "named" or call[0] == named]
        prose = f"So {schemas.text(random)}."
        content = random.choice([None, prose]) if choice in ("auto", "none") else None
        reasons = state == "open" or (state == "unopened" and family.thought and random.random() < 0.5)
        reasoning = f"Hm, {replies.calls(format, make_call())} or {prose}" if reasons else None
        text = replies.reply(format, calls, content, reasoning).removeprefix(prefix)
        listed = [{"name": name, "arguments": arguments} for name, arguments in calls]
        return text, {"reasoning": reasoning, "content": content, "tool_calls": listed}

    tool_choice = {"type": "function", "function": {"name": named}} if choice == "named" else choice
    return ReplySpec(format, tools, tool_choice, parallel, prefix=prefix), write


@cache
def _ids_by_text(compiler):
    ids = {}
    for token in range(compiler.vocab_size):
        ids.setdefault(compiler.token_bytes(token), []).append(token)
    return ids


def tokenize(random, compiler, data):
    """One of the many ways to spell `data`, with a liking for long tokens."""
    ids, tokens = _ids_by_text(compiler), []
    while data:
        sizes = [size for size in range(1, min(len(data), 40) + 1) if data[:size] in ids]
        size = random.choice([sizes[-1], random.choice(sizes)])
        tokens.append(random.choice(ids[data[:size]]))
        data = data[size:]
    return tokens


def wander(random, grammar, text, steps):
    """Follows `text` part of the way, then takes random allowed tokens. Yields the matcher and its tokens."""
    matcher, tokens = grammar.matcher(), []
    planned = tokenize(random, grammar.compiler, text.encode())
    planned = planned[: random.randint(0, len(planned))]
    for index in range(len(planned) + steps):
        options = np.flatnonzero(allowed(grammar.compiler, matcher)).tolist()
        assert options, "a dead end"
        options = [token for token in options if token not in grammar.stop_token_ids]
        if not options:
            break
        # Whitespace and letters are most of what is allowed, and the least interesting.
        rare = [
            token
            for token in options
            if any(sign in grammar.compiler.token_bytes(token) for sign in b'"\\<}]')
        ]
        token = (
            planned[index]
            if index < len(planned)
            else random.choice(random.choice([rare or options, options]))
        )
        assert matcher.accept_token(token)
        tokens.append(token)
        yield matcher, tokens


def way_out(random, matcher):
    """Bytes that should finish the reply. It follows one reading through the automaton, taking short cuts."""
    position, rest, _ = random.choice([thread for thread in matcher._step.threads() if not thread[1].shadow])
    data = b""
    while position is not STOP:
        assert len(data) < 100_000, "no end in sight"
        paths, seen = [(position, b"")], {position}
        if type(position) is Word:  # Any word, since the shortest key may be one that recurs without end.
            words, index = position.words, random.choice([*position.indexes()])
            rest_of_word = words.texts[index][position.depth :]
            paths = [(position.after(rest_of_word), spell(rest_of_word, words.escapes))]
        for position, path in paths:
            if position.label is not None or len(paths) > 2000:  # A large multipleOf has too many to try.
                break
            edges = {target: byte for byte, target in position.edges().items() if target not in seen}
            seen.update(edges)
            paths += [(target, path + bytes([byte])) for target, byte in edges.items()]
        data += path
        if position.label is None:
            assert len(paths) > 2000, "a lexeme that can't end"
            continue
        entries = [entry for entry in rest.after(position.label).entries() if not entry[1].shadow]
        flat = [entry for entry in entries if not {*b"[{"} >= entry[0].edges().keys() > set()]
        entries = (
            flat if flat and random.random() < 0.9 + len(data) / 5000 else entries
        )  # or a recursive schema may never end
        position, rest, _ = entries[-1] if random.random() < 0.7 else random.choice(entries)
    return data


def instance(random, grammar, text, steps=25):
    """A whole reply that follows `text` for a while, as far as the masks let it, and then goes its own way."""
    matcher = grammar.matcher()
    data = text.encode()[: matcher.validate_tokens(text.encode())]
    tokens = []
    for matcher, tokens in wander(random, grammar, data.decode(errors="ignore"), steps):  # noqa: B007
        pass
    ending = way_out(random, matcher)
    assert matcher.validate_tokens([*ending, grammar.stop_token_ids[0]]) == len(ending) + 1, "no way out"
    return (b"".join(map(grammar.compiler.token_bytes, tokens)) + ending).decode()
