"""The five promises, as seeded property tests over every format."""

import json
import sys
import tracemalloc
from random import Random

import jsonschema_rs
import pytest

from constrained import ParseError, ReplySpec

from . import replies, schemas, walks
from .support import FORMATS, SEEDS, add_up, admits, allowed, bytewise, plain, same, stream, tool, tried

pytestmark = pytest.mark.parametrize("format", FORMATS)


def spelled(compiler, tokens):
    return b"".join(map(compiler.token_bytes, tokens))


def finished_walks(compiler, format):
    """Random walks under the masks, each taken on to a stop token."""
    for seed in SEEDS:
        random = Random(f"{format} {seed}")
        spec, write = walks.request(random, format)
        grammar = compiler.compile(spec)
        for matcher, tokens in walks.wander(random, grammar, write()[0], 40):
            if random.random() < 0.1:
                whole = tokens + walks.tokenize(random, compiler, walks.way_out(random, matcher))
                yield spec, grammar, whole


def test_sound(any_compiler, format):
    calls = 0
    for spec, grammar, tokens in finished_walks(any_compiler, format):
        message = plain(stream(grammar.parser(), map(any_compiler.token_bytes, tokens)))
        declared = {entry["function"]["name"]: entry["function"]["parameters"] for entry in spec.tools}
        for call in message["tool_calls"]:
            schema = {"additionalProperties": False, **declared[call["name"]]}
            jsonschema_rs.validate(schema, call["arguments"])
            assert (
                not isinstance(spec.tool_choice, dict) or call["name"] == spec.tool_choice["function"]["name"]
            )
        least = spec.tool_choice not in ("auto", "none")
        most = (
            0
            if spec.tool_choice == "none"
            else 99
            if spec.parallel_tool_calls and isinstance(spec.tool_choice, str)
            else 1
        )
        assert least <= len(message["tool_calls"]) <= most
        calls += len(message["tool_calls"])
    assert calls > len(SEEDS)


def test_complete(any_compiler, format):
    for seed in SEEDS:
        random = Random(f"complete {format} {seed}")
        spec, write = walks.request(random, format)
        grammar = any_compiler.compile(spec)
        assert not grammar.relaxed
        for text, expected in (write() for _ in range(3)):
            assert admits(grammar, walks.tokenize(random, any_compiler, text.encode())), text
            assert same(plain(stream(grammar.parser(), [text])), expected), text


def test_no_dead_ends(any_compiler, format):
    for _, grammar, tokens in finished_walks(any_compiler, format):
        assert admits(grammar, tokens), spelled(any_compiler, tokens)


def test_one_answer_masks_equal_brute_force(any_compiler, format):
    """The mask is held to the matcher, token by token, and a sample of both to the parser."""
    for seed in SEEDS[: len(SEEDS) // 2]:
        random = Random(f"masks {format} {seed}")
        spec, write = walks.request(random, format)
        grammar = any_compiler.compile(spec)
        for matcher, tokens in walks.wander(random, grammar, write()[0], 12):
            if random.random() < 0.25:
                mask = allowed(any_compiler, matcher)
                wrong = (mask != tried(any_compiler, matcher)).nonzero()[0].tolist()
                assert not wrong, (
                    spelled(any_compiler, tokens),
                    [any_compiler.token_bytes(t) for t in wrong],
                )
                for token in random.sample(range(900), 3) + random.choices(mask.nonzero()[0].tolist(), k=3):
                    assert parses(grammar, tokens, token) == mask[token]


def parses(grammar, tokens, last):
    parser, is_stop = grammar.parser(), last in grammar.stop_token_ids
    try:
        parser.feed(spelled(grammar.compiler, tokens))
        parser.finish() if is_stop else parser.feed(grammar.compiler.token_bytes(last))
    except ParseError:
        return False
    return True


def test_one_answer_drafts_and_rollback(compiler, format):
    for seed in SEEDS:
        random = Random(f"drafts {format} {seed}")
        spec, write = walks.request(random, format)
        grammar = compiler.compile(spec)
        tokens = [*walks.tokenize(random, compiler, write()[0].encode()), grammar.stop_token_ids[0]]
        matcher, masks = grammar.matcher(), []
        for token in tokens:
            masks.append(allowed(compiler, matcher))
            assert matcher.accept_token(token)
        matcher.reset()
        done = 0
        while done < len(tokens):
            size = min(random.randint(1, 5), len(tokens) - done)
            refused = [int(random.choice((~masks[done + size - 1]).nonzero()[0])), tokens[0]]
            assert matcher.validate_tokens(tokens[done : done + size - 1] + refused) == size - 1
            assert all(matcher.accept_token(token) for token in tokens[done : done + size])
            undone = random.randint(0, size - 1)
            matcher.rollback(undone)
            done += size - undone
            assert (
                matcher.is_terminated
                if done == len(tokens)
                else (allowed(compiler, matcher) == masks[done]).all()
            )


def test_one_answer_however_the_input_is_cut(compiler, format):
    random = Random(format)
    for _, grammar, tokens in finished_walks(compiler, format):
        data = spelled(compiler, tokens)
        cuts = sorted(random.choices(range(len(data) + 1), k=random.choice([1, 8, 500])))
        pieces = [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        whole, streamed = (stream(grammar.parser(), given) for given in ([data], pieces))
        assert same(without_ids(whole), without_ids(streamed))


def without_ids(message):
    return {**message, "tool_calls": [call["function"] for call in message["tool_calls"]]}


def test_one_answer_for_a_cut_reply(format):
    for seed in SEEDS:
        random = Random(f"cut {format} {seed}")
        spec, write = walks.request(random, format)
        text, expected = write()
        data = text.encode()
        for size in random.choices(range(len(data) + 1), k=12):
            whole, parser = spec.parser(), spec.parser()
            whole.feed(data[:size])
            whole.finish(truncated=True)
            deltas = [delta for byte in data[:size] for delta in parser.feed(bytes([byte]))]
            sent = add_up(deltas + parser.finish(truncated=True))
            count = len(parser.message["tool_calls"])
            assert len(sent["tool_calls"]) in (count, count + 1)
            assert {**sent, "tool_calls": sent["tool_calls"][:count]} == parser.message
            assert same(without_ids(whole.message), without_ids(parser.message))
            assert same(plain(parser.message)["tool_calls"], expected["tool_calls"][:count])
            assert "<tool_call>" not in (parser.message["content"] or "")
            assert parser.finish_reason == "length"


def cost(compiler, spec, text):
    """The reply's length, and the function calls and the bytes of memory that it takes to mask it and to parse it."""
    grammar, bitmask, calls = compiler.compile(spec), compiler.allocate_bitmask(), 0
    matcher, parser = grammar.matcher(), grammar.parser()

    def count(frame, event, argument):
        nonlocal calls
        calls += 1

    tracemalloc.start()
    sys.setprofile(count)
    try:
        for byte in text.encode():
            matcher.fill_bitmask(bitmask, 0)
            assert matcher.accept_token(byte)
            parser.feed(bytes([byte]))
        parser.finish()
    finally:
        sys.setprofile(None)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return len(text), calls, peak


def nested(depth):
    value = {"n": 1}
    for level in range(depth):
        value = {"kids": [value], **({"n": 1} if level % 2 else {"s": "x"})}
    return value


GROWING = {
    "a long string": ({"type": "string"}, lambda size: "a <b> é\n" * 3 * size),
    "a counted string": ({"type": "string", "maxLength": 10**6}, lambda size: "a <b> é\n" * 3 * size),
    "a value of two types": ({"type": ["array", "string"]}, lambda size: ["ab", 1, 2.5] * size),
    "a counted array": ({"type": "array", "maxItems": 10**6}, lambda size: ["ab", 1, 2.5] * size),
    "a deep recursive anyOf": ({"$ref": "#/$defs/tree"}, nested),
}


@pytest.mark.parametrize("kind", [*GROWING, "many calls", "many calls in open reasoning"])
def test_linear(compiler, format, kind, pytestconfig):
    """Counts work, and never times it. A reply six times as long costs no more for each byte."""
    if pytestconfig.getoption("--smallest-caches"):
        pytest.skip("eviction costs work")
    schema, make = GROWING.get(kind, ({"type": "integer"}, None))
    prefix = replies.opener(format) if kind.endswith("reasoning") else ""
    if not make and replies.FAMILIES[format].most_calls == 1:
        pytest.skip("a reply has one call")
    if format == "kimi_k3" and prefix:
        pytest.skip("its reasoning must close")

    def measure(size, name):
        declared = tool(name, a=schema)
        declared["function"]["parameters"]["$defs"] = {"tree": schemas.TREE}
        calls = [(name, {"a": make(size)})] if make else [(name, {"a": 1})] * (size // 3)
        return cost(compiler, ReplySpec(format, [declared], prefix=prefix), replies.reply(format, calls))

    measure(15, "warm")
    base, short, long = measure(3, "base"), measure(15, "short"), measure(90, "long")
    short_calls, long_calls = ((run[1] - base[1]) / (run[0] - base[0]) for run in (short, long))
    assert long_calls < 1.5 * short_calls
    assert long[2] / 90 < 2 * short[2] / 15  # by size, since a format's markers weigh more in a short reply


def test_the_promises_hold_for_answers_and_for_quoted_arguments(any_compiler, format):
    for seed in SEEDS[: len(SEEDS) // 5]:
        random = Random(f"answers {format} {seed}")
        random.is_all_raw = format == "minimax_m3"
        (tools, make_call), (schema, make) = schemas.tools(random), schemas.schema(random)
        schema = {**schema, "$defs": {"tree": schemas.TREE}}
        grammar = any_compiler.compile(
            ReplySpec(format, tools, response_format={"type": "json_schema", "schema": schema})
        )
        name, arguments = make_call()
        written = json.dumps(arguments, indent=seed % 2 or None) if format == "granite4" else arguments
        text = replies.reply(format, [(name, written)], answer := json.dumps(make()))
        expected = {
            "reasoning": None,
            "content": answer,
            "tool_calls": [{"name": name, "arguments": arguments}],
        }
        assert admits(grammar, walks.tokenize(random, any_compiler, text.encode()))
        assert same(plain(stream(grammar.parser(), bytewise(text))), expected)
        for matcher, tokens in walks.wander(random, grammar, text, 10):
            if random.random() < 0.15:
                assert (allowed(any_compiler, matcher) == tried(any_compiler, matcher)).all()
                message = plain(
                    stream(grammar.parser(), [spelled(any_compiler, tokens), walks.way_out(random, matcher)])
                )
                assert message["content"] or message["tool_calls"]
                if message["content"]:
                    jsonschema_rs.validate(schema, json.loads(message["content"]))
