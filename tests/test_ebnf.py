"""The printed EBNF, with xgrammar as the second opinion."""

import json
from random import Random

import numpy as np
import pytest
import xgrammar

from constrained import ParseError, ReplySpec, SchemaError
from constrained.spec import ebnf_of, schema_machine

from . import replies, schemas, walks
from .support import FORMATS, stream, tool
from .test_promises import SEEDS

PIECES = [bytes([byte]) for byte in range(256)] + [
    text.encode()
    for text in (
        *(
            "<think>",
            "</think>",
            "<tool_call>",
            "</tool_call>",
            "<tool_calls>",
            "<response>",
            "</response>",
            "玉",
        ),
        *(
            "</arg_key>",
            "</arg_value>",
            "</arg_value></tool_call>",
            "\n</parameter>\n",
            '\n<tools>\n{"name": "',
        ),
    )
]
STOP = len(PIECES)
INFO = xgrammar.TokenizerInfo([*PIECES, b"<eos>"], stop_token_ids=[STOP])


def load(ebnf):
    return xgrammar.GrammarCompiler(INFO, max_threads=1, enable_dynamic_compilation=True).compile_grammar(
        ebnf
    )


def accepts(compiled, text):
    matcher = xgrammar.GrammarMatcher(compiled)
    return matcher.accept_string(text.encode()) and matcher.is_completed()


def sample(random, compiled, start=b""):
    """A random text of the grammar that begins with `start`, and whether it got to the end."""
    matcher, bitmask, data = (
        xgrammar.GrammarMatcher(compiled),
        xgrammar.allocate_token_bitmask(1, STOP + 1),
        start,
    )
    assert matcher.accept_string(start)
    for _ in range(400):
        matcher.fill_next_token_bitmask(bitmask)
        options = (
            np.unpackbits(bitmask.numpy().view(np.uint8), bitorder="little")[: STOP + 1].nonzero()[0].tolist()
        )
        if matcher.is_completed() and (len(options) == 1 or random.random() < 0.1):
            return data, True
        options = [token for token in options if token != STOP]
        weights = [
            0.05 if PIECES[t].isspace() else 12 if t > 255 or PIECES[t] in b'"}]' else 1 for t in options
        ]
        [token] = random.choices(options, weights)
        if matcher.accept_token(token):  # xgrammar's mask can allow a token that it then refuses.
            data += PIECES[token]
    return data, False


@pytest.mark.parametrize("format", FORMATS)
def test_both_accept_template_ordered_calls_and_we_accept_what_xgrammar_samples(format):
    finished = 0
    for seed in SEEDS[: len(SEEDS) // 2]:
        random = Random(f"ebnf {format} {seed}")
        random.keeps_order = True
        spec, write = walks.request(random, format)
        compiled = load(spec.to_ebnf())
        for _ in range(4):
            text, _ = write()
            stream(spec.parser(), [text])
            if not accepts(compiled, text):
                assert has_counted_tag(spec, text), text
                continue
            data, is_whole = sample(random, compiled, text[: random.randint(0, len(text))].encode())
            parser = spec.parser()
            parser.feed(data)
            parser.finish(truncated=not is_whole)
            finished += is_whole
    assert finished > len(SEEDS) // 2


def has_counted_tag(spec, text):
    """A raw string of bounded length is printed only if it lacks one of its closer's signs."""
    parser = spec.parser()
    stream(parser, [text])
    declared = {
        entry["function"]["name"]: entry["function"]["parameters"]["properties"] for entry in spec.tools
    }
    return any(
        "maxLength" in declared[call["function"]["name"]][key] and set(value) >= set("</>")
        for call in parser.message["tool_calls"]
        for key, value in json.loads(call["function"]["arguments"]).items()
    )


@pytest.mark.parametrize("format", FORMATS)
def test_a_prefix_may_end_anywhere(format):
    declared = [tool("f", a="string", ab={"type": "array", "items": {"type": "number"}}), tool("fg")]
    family, calls = replies.FAMILIES[format], [("f", {"a": "x é", "ab": [-1.5]}), ("fg", {})]
    text = replies.reply(format, calls[: family.most_calls], "Hi", family.thought and "Hm")
    for size in range(0, len(text), len(text) // 30 + 1):
        compiled = load(ReplySpec(format, declared, prefix=text[:size]).to_ebnf())
        assert accepts(compiled, text[size:]), size
        assert not accepts(compiled, text[size:] + replies.calls(format, ("f", {})))


def test_users_text_stays_text():
    nasty = ['"\nroot ::= "x', "\x000\x00", "a\\", "]^-[", "\u2028\U000e0001", "# (", "root"]
    for word in nasty:
        declared = [tool(word, **{word: {"enum": nasty}})]
        compiled = load(ReplySpec("glm47", declared, "required").to_ebnf())
        assert all(accepts(compiled, replies.call("glm47", word, {word: value})) for value in nasty)
        assert not accepts(compiled, "x")


def test_keys_come_in_any_order_up_to_four():
    for count, is_free in (4, True), (5, False):
        arguments = dict.fromkeys("abcde"[:count], 1)
        compiled = load(ReplySpec("qwen3", [tool(**dict.fromkeys(arguments, "integer"))]).to_ebnf())
        assert accepts(compiled, replies.call("qwen3", "f", arguments))
        assert accepts(compiled, replies.call("qwen3", "f", dict(reversed(arguments.items())))) == is_free


@pytest.mark.parametrize("kind", ["integer", "number"])
def test_number_ranges(kind):
    random = Random(kind)
    ends = [-1000, -999, -12.5, -1, -0.001, 0, 0.07, 0.5, 1, 9, 10, 99.99, 100, 1234, 20000]
    values = [*ends, *(end + step for end in ends for step in (-1, 1, -0.0005, 0.0005)), 1e-07, -1e-07]
    for _ in range(40):
        low, high = sorted(random.sample(ends, 2))
        schema = {"type": kind, random.choice(["minimum", "exclusiveMinimum"]): low, "maximum": high}
        try:
            compiled = load(ebnf_of(schema_machine(schema, False)))
        except SchemaError:
            assert kind == "integer" and high - low < 1
            continue
        for value in values:
            valid = (
                low <= value <= high
                and (value > low or "minimum" in schema)
                and (kind == "number" or type(value) is int)
            )
            assert accepts(compiled, repr(value)) == valid, (schema, value)


def test_a_call_that_ends_open_reasoning_is_left_out():
    spec, text = ReplySpec("qwen3", [tool()], prefix="<think>"), replies.call("qwen3", "f", {})
    assert stream(spec.parser(), [text])["tool_calls"]
    assert not accepts(load(spec.to_ebnf()), text)


def test_a_bare_recursive_schema():
    schema = {"$ref": "#/$defs/tree", "$defs": {"tree": schemas.TREE}}
    compiled = load(ebnf_of(schema_machine(schema, False)))
    assert accepts(compiled, '{"kids": [{"s": "x", "more": []}], "n": 1}')
    assert not accepts(compiled, '{"kids": [{"s": 1}], "n": 1}')
    with pytest.raises(ParseError):
        stream(
            ReplySpec("qwen3", response_format={"type": "json_schema", "schema": schema}).parser(),
            ['{"s": 1}'],
        )


@pytest.mark.parametrize("format", replies.PAIR_FORMATS)
@pytest.mark.parametrize(
    ("pattern", "value"), [("", "a < b > c"), (r"^<\w+>$", "<b>"), (r"^</_\d>$", "</_1>")]
)
def test_a_raw_string_of_bounded_length_may_hold_signs_of_its_closer(format, pattern, value):
    compiled = load(
        ReplySpec(format, [tool(a={"type": "string", "pattern": pattern, "maxLength": 9})]).to_ebnf()
    )
    assert accepts(compiled, replies.calls(format, ("f", {"a": value})))
    assert not accepts(compiled, replies.calls(format, ("f", {"a": value * 4})))
