"""The readers that are ours, on input that hypothesis makes. Bad input may only raise the package's errors.

`SEEDS=200` runs more. Each finding stays here as an example.
"""

import json
import os
from contextlib import suppress
from random import Random

import pytest
import regress
import xgrammar
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from xgrammar.testing import _is_grammar_accept_string

import constrained
from constrained import ConstrainedError, ParseError, ReplySpec, SchemaError
from constrained.grammar.format import Format, builtin_formats
from constrained.schema.keywords import KEYWORDS, Hard
from constrained.schema.regex import BadPattern
from constrained.schema.search import compile_pattern

from . import replies, walks
from .support import FORMATS, add_up, bytewise, plain, stream, tool

fuzz = settings(
    max_examples=30 * int(os.environ.get("SEEDS", 8)),
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def joined(pieces, most):
    return st.lists(st.sampled_from(pieces) | st.characters(codec="utf-8"), max_size=most).map("".join)


def edited(text, edits):
    for place, size, new in edits:
        start = place % (len(text) + 1)
        text = text[:start] + new + text[start + size :]
    return text


def edits_with(pieces):
    return st.lists(st.tuples(st.integers(0, 5000), st.integers(0, 12), joined(pieces, 2)), max_size=3)


REGEX = [
    *"ab^$.|()[]{}*+?-,\\019é",
    "(?:",
    "(?=",
    "(?!",
    "(?<n>",
    "[^",
    r"\d",
    r"\W",
    r"\u{61}",
    r"\p{L}",
    r"\P{",
    "{2,3}",
]


@fuzz
@given(
    st.lists(st.sampled_from(REGEX), max_size=7).map("".join),
    st.lists(st.text("ab-1é", max_size=4), max_size=8),
)
def test_a_pattern_is_refused_or_read_as_an_ecma_engine_reads_it(source, texts):
    try:
        pattern, least, most = compile_pattern(source)
        oracle = regress.Regex(source, "u")
    except (BadPattern, Hard, regress.RegressError):
        return
    for text in texts:
        fits = least <= len(text) and (most is None or len(text) <= most)
        assert (fits and pattern.label_of(text) is not None) == (oracle.find(text) is not None)


EBNF = [
    *"()|*+?\"'^\n #",
    "::=",
    "@call(",
    "@name",
    "@content",
    "@each(",
    "@key",
    "@value(raw)",
    "@ws",
    "reply",
    "%stop",
]


@fuzz
@given(st.sampled_from(FORMATS), edits_with(EBNF))
def test_a_grammar_file_is_refused_or_works(name, edits):
    text = edited(builtin_formats()[name].read_text(encoding="utf-8"), edits)
    with suppress(ConstrainedError):
        format = Format("mine", text, "mine.ebnf", {})
        machine = constrained.spec.reply_machine(format, [tool(a="string")], "auto", True, None, "")
        assert constrained.spec.ebnf_of(machine).startswith("root ::=")


REPLY = [
    "<tool_call>",
    "</tool_call>",
    "<think>",
    "</think>",
    "</arg_value>",
    "</parameter>",
    *'\n"\\{}[],`',
    "\\u",
]


@fuzz
@given(st.sampled_from(FORMATS), st.integers(0, 99), edits_with(REPLY), st.booleans())
def test_a_reply_parses_alike_however_it_is_cut(format, seed, edits, is_truncated):
    spec, write = walks.request(Random(seed), format)
    text = edited(write()[0], edits)

    def outcome(pieces):
        parser = spec.parser()
        try:
            deltas = [delta for piece in pieces for delta in parser.feed(piece)] + parser.finish(is_truncated)
        except ParseError as error:
            return error.position
        assert is_truncated or add_up(deltas) == parser.message
        return plain(parser.message)

    assert outcome([text]) == outcome(bytewise(text))


LEAVES = st.sampled_from(
    [None, True, False, 0, 2, -1, 0.5, 1e308, 10**30, "", "a", "#", "#/a", "#a", "(", "object", "date"]
)
WORDS = st.sampled_from([*KEYWORDS, "$id", "id", "$anchor", "$defs", "$schema", "additionalItems", "a"])
JSON = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4)
)


@fuzz
@given(st.dictionaries(WORDS, JSON, min_size=1, max_size=3), st.booleans())
def test_any_json_is_refused_as_a_schema_or_has_an_instance(compiler, schema, is_tool):
    with suppress(SchemaError):
        if is_tool:
            grammar = compiler.compile_tools([{"name": "f", "parameters": schema}], "f")
        else:
            grammar = compiler.compile_json_schema(schema, relax=True)
        assert walks.instance(Random(0), grammar, "", steps=5)


HOSTILE = [
    'a"b',
    "a\\",
    "\\u0041",
    '" | root ::= "x',
    "[a-z]* (x)? #",
    "a\nb",
    "\0 1\0",
    "<tool_call>",
    "</tool_call>",
    "</think>",
    "<|im_end|>",
    "a</arg_key><arg_value>b",
    "a</arg_value>",
    "x</arg_value><arg_key>b</arg_key><arg_value>y",
    "x\n</parameter>\n<parameter=b>\ny",
    "f<arg_key>b</arg_key><arg_value>y</arg_value>",
    "a>b",
]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("place", ["name", "key", "member"])
def test_a_users_text_stays_text_or_is_refused_by_name(format, place):
    refused = 0
    for text in HOSTILE:
        name, key, member = (
            text if place == kind else usual for kind, usual in (("name", "g"), ("key", "a"), ("member", "m"))
        )
        tools = [
            tool("f", [], b="string"),
            tool(name, [key], **{key: {"enum": ["x", member]}, "b": "string"}),
        ]
        spec, reply = ReplySpec(format, tools), replies.reply(format, [(name, {key: member})])
        try:
            message = stream(spec.parser(), [reply])
        except SchemaError as error:
            refused += 1
            assert repr(text) in str(error)
            continue
        [call] = message["tool_calls"]
        assert (call["function"]["name"], json.loads(call["function"]["arguments"])) == (name, {key: member})
        if "\0" not in text:  # xgrammar's test function takes C strings.
            printed = xgrammar.Grammar.from_ebnf(spec.to_ebnf())
            assert _is_grammar_accept_string(printed, reply), text
    assert refused < 8
