"""Five failures from the field, each of which this project exists to end."""

import json
from itertools import pairwise

import pytest

import constrained
from constrained import ParseError, ReplySpec

from . import replies, vocabularies
from .support import admits, bytewise, plain, same, stream, tool

WEATHER = [tool("weather", city="string")]
CITIES = [("weather", {"city": city}) for city in ("Oslo", "Lima", "Pune", "Kobe")]


def listed(calls):
    return [{"name": name, "arguments": arguments} for name, arguments in calls]


def arguments_so_far(parser, text):
    deltas = parser.feed(text)
    return "".join(call["function"]["arguments"] for delta in deltas for call in delta.get("tool_calls", ()))


@pytest.mark.parametrize("first", [1, 2, 3, 4])
def test_glm51_with_three_speculative_tokens_sends_arguments_once(granite, granite_tokenizer, first):
    tools = [tool("book", day="string", kilos="number", crop={"type": "string", "enum": ["小麦", "玉米"]})]
    call = ("book", {"day": "2031-08-14", "kilos": 7.5, "crop": "玉米"})
    text = replies.reply("glm47", [call], "好的。", "Book it.").removeprefix("<think>")
    grammar = granite.compile(ReplySpec("glm47", tools, prefix="<think>"))
    tokens = granite_tokenizer.encode(text)
    steps = [tokens[start:end] for start, end in pairwise([0, *range(first, len(tokens), 4), len(tokens)])]
    matcher = grammar.matcher()
    for step in steps:
        assert matcher.validate_tokens(step) == len(step)
        assert all(map(matcher.accept_token, step))
    message = stream(grammar.parser(), [b"".join(map(granite.token_bytes, step)) for step in steps])
    assert (
        message["tool_calls"][0]["function"]["arguments"]
        == '{"day": "2031-08-14", "kilos": 7.5, "crop": "玉米"}'
    )
    assert (message["reasoning"], message["content"]) == ("Book it.", "好的。")


@pytest.mark.parametrize("tool_choice", ["auto", "required"])
@pytest.mark.parametrize("tag", ["tools", "tool_call"])
def test_qwen3_next_thinking_gives_all_four_calls(granite, granite_tokenizer, tool_choice, tag):
    blocks = "\n\n".join(replies.call("qwen3", *call) for call in CITIES).replace("tool_call>", f"{tag}>")
    rehearsal = f"I will write:\n{blocks}\nThat covers it."
    text = f"{rehearsal}\n</think>\n\n{blocks}"
    grammar = granite.compile(ReplySpec("qwen3", WEATHER, tool_choice, prefix="<think>\n"))
    assert admits(grammar, granite_tokenizer.encode(text))
    message = stream(grammar.parser(), bytewise(text))  # which checks that the indexes count up from 0
    assert plain(message) == {"reasoning": rehearsal, "content": None, "tool_calls": listed(CITIES)}
    assert len({call["id"] for call in message["tool_calls"]}) == 4


@pytest.mark.parametrize("suffix", ["", ":opensource", ":v9"])
def test_hunyuan_types_values_by_schema_under_any_suffix(suffix):
    union = {"anyOf": [{"type": "Str"}, {"type": "list", "items": {"type": "INT"}}]}
    tools = [tool("mix", code="str", tins="int", gloss="Bool", extra="dict", a=union, b=union)]
    call = ("mix", {"code": "310", "tins": 4, "gloss": False, "extra": {"x": 1}, "a": [4], "b": "[4.5]"})
    text = replies.reply("hunyuan_v3", [call], None, "Mix.").replace(">", f"{suffix}>")
    markers = [f"<{name}{suffix}>" for name in ("tool_calls", "tool_sep", "arg_key")]
    compiler = constrained.Compiler(vocabularies.byte_level(added=markers), "auto")
    assert compiler.format == "hunyuan_v3" + (suffix and f"?suffix={suffix}")
    grammar = compiler.compile_tools(tools, "required")
    assert admits(grammar, text.encode())
    assert not admits(grammar, text.replace(f"{suffix}>", ":other>").encode())
    assert same(plain(stream(grammar.parser(), bytewise(text)))["tool_calls"], listed([call]))
    assert same(plain(constrained.parse(text, tools, compiler.format))["tool_calls"], listed([call]))


def test_granite4_takes_both_spellings_streams_them_and_keeps_text_after_calls():
    quoted = replies.call("granite4", "weather", json.dumps({"city": 'Li"ma 😀'}))
    text = f"Both.\n{replies.call('granite4', *CITIES[0])}\nAnd:\n{quoted}\nDone."
    spec = ReplySpec("granite4", WEATHER)
    message = plain(stream(spec.parser(), bytewise(text)))
    assert message["content"] == "Both.\nAnd:\nDone."
    assert message["tool_calls"] == listed([CITIES[0], ("weather", {"city": 'Li"ma 😀'})])
    assert arguments_so_far(spec.parser(), text[: text.index("lo")]) == '{"city": "Os'
    assert arguments_so_far(spec.parser(), quoted[: quoted.index("ma ")]) == '{"city": "Li\\"'
    with pytest.raises(ParseError):
        stream(spec.parser(), [replies.call("granite4", "weather", '{"city": 1}')])


@pytest.mark.parametrize("prefix", ["<think>", "<think>\n", "<think>\n\n</think>\n\n", "<think>\n</think>\n"])
def test_ernie45_vl_survives_empty_replies_and_split_characters(fallback_compiler, prefix):
    grammar = fallback_compiler.compile(ReplySpec("ernie45_vl", WEATHER, prefix=prefix))
    is_open = "</think>" not in prefix
    empty = "\n</think>\n\n" * is_open
    assert admits(grammar, empty.encode())
    assert plain(stream(grammar.parser(), bytewise(empty))) == {
        "reasoning": None,
        "content": None,
        "tool_calls": [],
    }
    call = ("weather", {"city": "𪚥鱻"})
    text = "想𪚥\n</think>\n\n" * is_open + replies.reply("ernie45_vl", [call], "查鱻。")
    assert admits(grammar, text.encode())  # a byte token for each byte
    message = plain(stream(grammar.parser(), bytewise(text)))
    assert message == {
        "reasoning": "想𪚥" if is_open else None,
        "content": "查鱻。",
        "tool_calls": listed([call]),
    }


@pytest.mark.parametrize(
    "options", [{"parallel_tool_calls": False}, {"tool_choice": {"type": "function", "name": "f"}}]
)
def test_a_call_that_is_denied_does_not_come_out_as_text(options):
    """Asked about four cities with one call allowed, Granite wrote the others without their opener."""
    call, tools = replies.call("granite4", "f", {}), [tool("f")]
    assert len(constrained.parse(f"{call}\n", tools, format="granite4", **options)["tool_calls"]) == 1
    with pytest.raises(constrained.ParseError):
        constrained.parse(call + call.removeprefix("<tool_call>"), tools, format="granite4", **options)
