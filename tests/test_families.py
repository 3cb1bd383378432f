"""What only some families have: ids, calls without an opener, Python literals, and values that nest."""

import ast
import json
import re
from random import Random

import pytest

import constrained
from constrained import ParseError, ReplySpec, SchemaError

from . import replies, schemas
from .replies import NAMESPACE
from .support import SEEDS, add_up, admits, bytewise, plain, same, stream, tool

TOOLS = [tool("f", [], a="string"), tool("fg")]


def read(compiler, format, text, tools=TOOLS, **fields):
    """The message, or None if the text is refused. The masks and the parser must agree on which."""
    grammar = compiler.compile(ReplySpec(format, tools, **fields))
    try:
        message = stream(grammar.parser(), bytewise(text))
    except ParseError:
        message = None
    assert admits(grammar, text.encode()) == (message is not None)
    return message


def value(compiler, format, text, schema):
    """What the argument `a` is read as, in a list, if `text` stands for it."""
    reply = replies.reply(format, [("f", {"a": 424242})]).replace("424242", text)
    message = read(compiler, format, reply, [tool(a=schema)])
    return message and [plain(message)["tool_calls"][0]["arguments"]["a"]]


@pytest.mark.parametrize(
    ("format", "ids"),
    [
        ("kimi_k2", ["functions.f:0", "functions.fg:1"]),
        ("mistral", ["abcDE0000", "abcDE0001"]),
        ("cohere", ["0", "1"]),
    ],
)
def test_the_models_ids_are_kept(compiler, format, ids):
    message = read(compiler, format, replies.reply(format, [("f", {"a": "x"}), ("fg", {})]))
    assert [call["id"] for call in message["tool_calls"]] == ids


def test_an_id_that_is_left_out_or_repeated_is_made_in_the_models_shape(compiler):
    given = "[TOOL_CALLS]f[CALL_ID]a1B2c3D40[ARGS]{}"
    calls = read(compiler, "mistral_args", f"{given}{given}[TOOL_CALLS]f[ARGS]{{}}")["tool_calls"]
    ids = [call["id"] for call in calls]
    assert ids[0] == "a1B2c3D40" and len(set(ids)) == 3
    assert all(re.fullmatch("[a-zA-Z0-9]{9}", id) for id in ids)
    text = replies.reply("kimi_k2", [("f", {}), ("f", {})]).replace(":1", ":0")
    assert re.fullmatch(r"functions\.f:\d{9}", read(compiler, "kimi_k2", text)["tool_calls"][1]["id"])
    assert read(compiler, "mistral_args", given.replace("D40", "D4")) is None


def test_a_call_waits_for_an_id_that_comes_last():
    parser, text = ReplySpec("mistral", TOOLS).parser(), replies.reply("mistral", [("f", {"a": "x"})])
    assert parser.feed(text[: text.index("0000")]) == []
    [call] = add_up(parser.feed(text[text.index("0000") :]))["tool_calls"]
    assert (call["id"], call["function"]["arguments"]) == ("abcDE0000", '{"a": "x"}')


@pytest.mark.parametrize("choice", ["auto", "none"])
@pytest.mark.parametrize(
    ("format", "answers", "broken"),
    [
        (
            "pythonic",
            ["[", "[1, 2]", "[f is a tool]", "[g(a=1)]", "[ fgh()]", "See [f()]"],
            ["[f(b=1)]", " [ f(a=1)]"],
        ),
        (
            "llama_json",
            ["{", '{"a": 1}', '{"name": "Ada", "age": 3}', '{"name":"fgh"}', 'So {"name": "f"}'],
            [
                '{"name": "f"}',
                '\n{ "name":"f", "parameters": {"a": 1}}',
                '{"type": "function", "name": "fg"}',
            ],
        ),
    ],
)
def test_without_an_opener_a_declared_name_commits_to_a_call(compiler, format, answers, broken, choice):
    for text in answers:
        assert read(compiler, format, text, tool_choice=choice)["content"] == text
    for text in broken:
        assert read(compiler, format, text, tool_choice=choice) is None
    message = read(compiler, format, replies.reply(format, [("fg", {})]), tool_choice=choice)
    assert message is None if choice == "none" else message["tool_calls"] and not message["content"]


@pytest.mark.parametrize("format", ["pythonic", "lfm2", "seed_oss"])
def test_python_literals_mean_what_they_mean_in_python(compiler, format):
    texts = [
        r"""['\x41\u00e9\U0001F600\'\"\\n\n', "it's", 'None, True', '\xe9']""",
        """{'a': None, "b": [True, False, -1E3], "it's": {}}""",
    ]
    for seed in SEEDS:
        random = Random(seed)
        item = {schemas.text(random): [schemas.text(random), None], "'": schemas.text(random)}
        texts += [repr(item), ascii(item)]
    for text in texts:
        assert same(value(compiler, format, text, {"type": ["array", "object"]}), [ast.literal_eval(text)])
    as_json = r'{"a": [true, null, "\ud83d\ude00"]}'
    assert value(compiler, format, as_json, {"type": "object"}) == [json.loads(as_json)]
    for text in r"['\d']", r"['\ud83d']", r"['\U00110000']", """['a"]""", "[none]", "(1, 2)", "{a: 1}":
        assert value(compiler, format, text, {"type": ["array", "object"]}) is None


def test_a_key_counts_once_in_either_quotes(compiler):
    schema = {"type": "object", "properties": {"k": {}, "l": {}}, "required": ["k", "l"]}
    assert value(compiler, "pythonic", """{'k': 1, "l": 2}""", schema) == [{"k": 1, "l": 2}]
    assert value(compiler, "pythonic", """{'k': 1, "l": 2, "k": 3}""", schema) is None


@pytest.mark.parametrize("format", ["gemma4", "minimax_m3", "pythonic"])
def test_unique_items_and_quotas_hold_in_every_notation(compiler, format):
    unique = {"type": "array", "uniqueItems": True, "minItems": 2, "items": {"enum": ["a", "ab", 1, True]}}
    quota = {"type": "array", "items": {"type": "integer"}, "contains": {"const": 7}, "maxItems": 2}
    for schema, good, bad in (
        (unique, [["ab", "a"], [True, "a", 1]], [["a"], ["a", 1, "a"]]),
        (quota, [[7], [1, 7]], [[], [1, 2], [7, 7, 7]]),
    ):
        for items in good + bad:
            message = read(compiler, format, replies.reply(format, [("f", {"a": items})]), [tool(a=schema)])
            assert same(
                message and plain(message)["tool_calls"][0]["arguments"],
                {"a": items} if items in good else None,
            )


@pytest.mark.parametrize(
    ("schema", "written", "found"),
    [
        ({"type": "string"}, "", ""),
        ({"type": "array"}, "", []),
        ({"type": "object"}, "", {}),
        ({}, [["x", 1], {"k": True}], [["x", 1], {"k": True}]),
        ({}, {"item": "x", "count": 2}, {"item": "x", "count": 2}),
        ({}, {"item": "x"}, ["x"]),
        ({"type": "object"}, {"item": ["x"]}, {"item": ["x"]}),
        ({"type": "array", "items": {"type": "string"}}, [1, None], ["1", "null"]),
    ],
)
def test_elements_are_read_by_the_schema(compiler, schema, written, found):
    message = read(
        compiler, "minimax_m3", replies.reply("minimax_m3", [("f", {"a": written})]), [tool(a=schema)]
    )
    assert same(plain(message)["tool_calls"][0]["arguments"], {"a": found})


def test_an_element_is_closed_by_its_own_name(compiler):
    text = replies.reply("minimax_m3", [("f", {"a": "x"})])
    assert read(compiler, "minimax_m3", text.replace("</a>", "</b>")) is None
    assert read(compiler, "minimax_m3", text.replace(">x", f">x{NAMESPACE}y")) is None


@pytest.mark.parametrize("format", ["minimax_m3", "gemma4"])
def test_untyped_nesting_keeps_few_readings(format):
    nested = 1
    for level in range(60):
        nested = [nested] if level % 5 else {"k": nested}
    parser, most = ReplySpec(format, [tool(a={})]).parser(), 0
    for piece in bytewise(replies.reply(format, [("f", {"a": nested})])):
        parser.feed(piece)
        most = max(most, len(parser._threads))
    parser.finish()
    assert plain(parser.message)["tool_calls"][0]["arguments"] == {"a": nested} and most < 16


def test_a_nested_member_that_holds_the_quote_is_refused_by_name():
    schema = {"type": "object", "properties": {"k": {"type": "array", "items": {"enum": ['a<|"|>']}}}}
    with pytest.raises(SchemaError, match=r"/properties/a/properties/k/items.*enum member"):
        ReplySpec("gemma4", [tool(a=schema)]).parser()


def test_a_typed_tag_must_fit_its_value(compiler):
    text, tools = replies.reply("kimi_k3", [('a&"', {'k&"': 1})]), [tool('a&"', **{'k&"': {}})]
    assert plain(read(compiler, "kimi_k3", text, tools))["tool_calls"] == [
        {"name": 'a&"', "arguments": {'k&"': 1}}
    ]
    as_text = plain(read(compiler, "kimi_k3", text.replace('"number"', '"string"'), tools))
    assert as_text["tool_calls"][0]["arguments"] == {'k&"': "1"}
    assert read(compiler, "kimi_k3", text.replace('"number"', '"boolean"'), tools) is None


@pytest.mark.parametrize("format", ["mistral", "cohere", "harmony", "llama_json", "lfm2", "gemma4"])
def test_content_may_hold_the_plain_signs_of_a_call(compiler, format):
    text = 'Use {"name": "f", "arguments": [f(a=1)]}, or call:f as json.'
    assert read(compiler, format, replies.reply(format, content=text))["content"] == text


@pytest.mark.parametrize(
    ("format", "name"), [("harmony", "to.json"), ("kimi_k2", "functions.f"), ("gemma4", "call:f")]
)
def test_a_name_may_hold_the_words_of_its_format(format, name):
    message = constrained.parse(replies.reply(format, [(name, {})]), [tool(name)], format)
    assert message["tool_calls"][0]["function"]["name"] == name
