"""The rules of the reply."""

import json

import pytest

import constrained
from constrained import ParseError, ReplySpec, SchemaError
from constrained.limits import LIMITS

from . import replies
from .support import FORMATS, add_up, bytewise, plain, stream, tool

TOOLS = [tool("f", a="string"), tool("g", [], n="integer")]
F = replies.call("qwen3", "f", {"a": "x"})
JSON_ANSWER = {"type": "json_schema", "json_schema": {"name": "x", "schema": {"type": "array"}}}


def read(text, format="qwen3", tools=TOOLS, **options):
    """(reasoning, content, each call's arguments), or None if refused. Whole and bytewise must agree."""
    results = []
    for pieces in [text], bytewise(text):
        try:
            message = plain(stream(ReplySpec(format, tools, **options).parser(), pieces))
            results.append(
                (message["reasoning"], message["content"], [c["arguments"] for c in message["tool_calls"]])
            )
        except ParseError:
            results.append(None)
    assert results[0] == results[1]
    return results[0]


@pytest.mark.parametrize(
    ("text", "content"),
    [
        ("", None),
        ("\n\n", None),
        (" ", " "),
        ("\n\n  Hi\n\nthere \n", "  Hi\n\nthere \n"),
        (f"Hi \n\n{F}", "Hi "),
        (f"Hi\r\n\r\n{F}\r\n", "Hi"),
        (f"Hi\r{F}", "Hi\r"),
        (f" {F} \t\n {F} ", None),
        (f"One{F}\n\nTwo\n{F}{F} three", "One\nTwo\n three"),
        ("A <tool_call>` quote", "A <tool_call>` quote"),
        ("Later <think> and </think> are text", "Later <think> and </think> are text"),
        ("ends in <tool_", "ends in <tool_"),
    ],
)
def test_content_loses_only_framing(text, content):
    assert read(text)[1] == content


def test_only_its_closer_ends_reasoning():
    assert read(f"<think>\nHm\n{F}\n{F}\n") == ("Hm", None, [{"a": "x"}] * 2)
    assert read(f"<think>{F} or {F}") == (f"{F} or ", None, [{"a": "x"}])
    assert read(f"<think>{F}</think>") == (F, None, [])
    assert read(f"<think>{F} or not") is None
    assert read(f"<think>{F}", tool_choice="none") is None
    assert read(f"<think>{F}", tool_choice="g") is None


def test_the_closer_ends_a_half_rehearsed_call():
    draft = "<tool_call>f<arg_key>a</arg_key><arg_value>draft"
    text = f"<think>{draft}</think>Now.{replies.call('glm47', 'f', {'a': 'real'})}"
    assert read(text, "glm47") == (draft, "Now.", [{"a": "real"}])


@pytest.mark.parametrize("format", FORMATS)
def test_tool_choice(format):
    one, two, other = (
        replies.reply(format, calls) for calls in ([("g", {})], [("g", {})] * 2, [("f", {"a": ""})])
    )
    prose = replies.reply(format, content="Hi")
    family, empty = replies.FAMILIES[format], replies.reply(format)
    spoken = replies.reply(format, [("g", {})], "Hi")
    accepted = {
        ("auto", True): [one, two, other, prose, spoken, empty],
        ("auto", False): [one, other, prose, spoken, empty],
        ("required", True): [one, two, other],
        ("required", False): [one, other],
        ("g", True): [one],
        ("none", True): [prose, empty],
    }
    for (choice, parallel), expected in accepted.items():
        texts = {one, two, other, prose, spoken, empty}
        found = {t for t in texts if read(t, format, tool_choice=choice, parallel_tool_calls=parallel)}
        assert found == set(expected) - ({two} if family.most_calls == 1 else set())


def test_where_no_call_can_open_the_marker_can_only_be_quoted():
    assert read("Use `<tool_call>` here", tool_choice="none")[1] == "Use `<tool_call>` here"
    with pytest.raises(ParseError, match="no call can open"):
        ReplySpec("qwen3", TOOLS, "none").parser().feed("Sure. <tool_call>")


def test_a_call_that_lacks_its_outer_tag_does_not_pass_as_content():
    assert read("<function=g>\n</function>", "qwen3_coder") is None
    assert read("<tool_call>g<tool_sep>\n</tool_call>", "hunyuan_v3") is None
    assert read(f"<response>\nHi\n{F}\n</response>", "ernie45") is None


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("\nx\n", "x"),
        ("x", "x"),
        ("\n\n", ""),
        ("\n", ""),
        ("\n\nx\n\n", "\nx\n"),
        ("\nx\r\n", "x\r"),
        ("\nx\n</parameter>\ny\n", "x\n</parameter>\ny"),
        ("\nx\n</parameter>\n</tool_call>\n", None),
        ("\nx</parameter>", None),
        ("\r\nx\r\n", None),
    ],
)
def test_framing_newlines_around_a_raw_value(written, value):
    found = read(
        f"<tool_call><function=f><parameter=a>{written}</parameter></function></tool_call>", "qwen3_coder"
    )
    assert (found and found[2][0]["a"]) == value


def test_the_other_type_wins_across_the_branches_of_a_root_union():
    branches = [tool(a=kind)["function"]["parameters"] for kind in ("string", "integer")]
    tools = [{"name": "f", "parameters": {"anyOf": branches}}]
    for format in replies.PAIR_FORMATS:
        assert read(replies.calls(format, ("f", {"a": 42})), format, tools)[2] == [{"a": 42}]


def sent(parser, text):
    message = add_up(parser.feed(text))
    return message["tool_calls"][0]["function"]["arguments"] if message["tool_calls"] else None


@pytest.mark.parametrize("format", sorted(set(FORMATS) - {"mistral"}))  # Its ids come last.
def test_arguments_stream_as_they_are_written(format):
    text = replies.reply(format, [("f", {"n": [1, 22], "a": 'x"\nyZ'})])
    spec = ReplySpec(format, [tool(n={"type": "array", "items": {"type": "integer"}}, a="string")])
    assert sent(spec.parser(), text[: text.index("22") + 1]) == '{"n": [1, 2'
    assert sent(spec.parser(), text[: text.index("Z")]) == '{"n": [1, 22], "a": "x\\"\\ny'


def test_a_raw_union_is_held_only_while_both_readings_live():
    spec, start = (
        ReplySpec("glm47", [tool(a={"type": ["string", "integer"]})]),
        "<tool_call>f<arg_key>a</arg_key><arg_value>",
    )
    assert sent(spec.parser(), f"{start}42") == '{"a": '
    assert sent(spec.parser(), f"{start}42 m") == '{"a": "42 m'


@pytest.mark.parametrize("format", FORMATS)
def test_a_relaxed_call_is_held_and_validated(format):
    spec = ReplySpec(format, [tool(a={"type": "array", "uniqueItems": True})])
    assert [(r.tool, r.pointer, r.keyword) for r in spec.relaxed] == [
        ("f", "/properties/a/uniqueItems", "uniqueItems")
    ]
    good, bad = (replies.reply(format, [("f", {"a": items})]) for items in ([1, 2], [1, 1]))
    assert sent(spec.parser(), good[: good.index("2") + 1]) is None
    assert plain(stream(spec.parser(), bytewise(good)))["tool_calls"][0]["arguments"] == {"a": [1, 2]}
    with pytest.raises(ParseError, match="the call to 'f' breaks 'uniqueItems' at /a"):
        stream(spec.parser(), [bad])


def test_a_response_format_constrains_the_content_and_leaves_calls_open():
    assert read("<think>Hm</think>\n\n[1, 2]\n", response_format=JSON_ANSWER) == ("Hm", "[1, 2]", [])
    assert read(F, response_format=JSON_ANSWER) == (None, None, [{"a": "x"}])
    assert read(f'["{{<tool_call>"]\n{F}', response_format=JSON_ANSWER)[1] == '["{<tool_call>"]'
    assert (
        read("<response>\n{}\n</response>", "ernie45", None, response_format={"type": "json_object"})[1]
        == "{}"
    )
    for text in "", "Hi", "{}", "[1] [2]", f"{F}Done", f"[1]{F}[2]":
        assert read(text, response_format=JSON_ANSWER) is None
    assert read("[1]", tool_choice="required", response_format=JSON_ANSWER) is None


def test_a_relaxed_answer_is_validated():
    answer = {"type": "json_schema", "schema": {"type": "integer", "multipleOf": 5}}
    assert read("15", response_format=answer)[1] == "15"
    assert read("16", response_format=answer) is None


def test_the_prefix_is_not_sent_again():
    assert read("\n\n42", prefix="<think></think>It is") == (None, "\n\n42", [])
    assert read("on</think>Hi", prefix="<think>So") == ("on", "Hi", [])
    assert read(F[40:], prefix=f"{F}\n{F[:40]}") == (None, None, [{"a": "x"}])
    assert read(" 2]", prefix="[1,", response_format=JSON_ANSWER)[1] == " 2]"


def test_a_prefilled_answer_leads_into_a_required_call():
    assert read(f"\n{F}", tool_choice="required", prefix="Let me look.") == (None, None, [{"a": "x"}])
    assert read(f" And more.{F}", tool_choice="required", prefix="Let me look.") is None


def test_a_prefix_that_no_reply_has_is_refused():
    with pytest.raises(SchemaError, match=r"no reply can start with this prefix.*must come 'f' or 'g'"):
        ReplySpec("glm47", TOOLS, prefix="<tool_call>h").parser()


@pytest.mark.parametrize(
    ("text", "reasoning", "content", "calls"),
    [
        ("Hi <tool_", None, "Hi <tool_", 0),
        ("Hi\n<tool_call>", None, "Hi", 0),
        (f"{F}\n{F[:-1]}", None, None, 1),
        (F, None, None, 1),
        (f"<think>Hm {F}", f"Hm {F}", None, 0),
        ("Hi é".encode()[:-1], None, "Hi ", 0),
    ],
)
def test_a_cut_reply(text, reasoning, content, calls):
    message = constrained.parse(text, TOOLS, "qwen3", truncated=True)
    assert (message["reasoning"], message["content"], len(message["tool_calls"])) == (
        reasoning,
        content,
        calls,
    )


def test_finish_reasons():
    for text, reason in ("Hi", "stop"), (F, "tool_calls"):
        parser = ReplySpec("qwen3", TOOLS).parser()
        stream(parser, [text])
        assert parser.finish_reason == reason


def test_an_error_points_at_its_place_and_stays():
    parser = ReplySpec("qwen3", TOOLS).parser()
    with pytest.raises(ParseError) as caught:
        parser.feed('é\n<tool_call>\n{"name": "h"')
    error = caught.value
    assert (error.position, error.line, error.column, error.expected) == (24, 3, 11, ("'f'", "'g'"))
    with pytest.raises(ParseError):
        parser.finish()


@pytest.mark.parametrize(
    "text", [b"\xff", b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"a\xc3", "\ud800"]
)
def test_only_valid_utf8(text):
    with pytest.raises(ParseError):
        constrained.parse(text, TOOLS, "qwen3")


def test_a_token_id_is_not_text():
    with pytest.raises(TypeError):
        ReplySpec("qwen3").parser().feed(5)


def test_a_spec_travels_as_json():
    spec = ReplySpec("hunyuan_v3?suffix=:x", TOOLS, "required", False, JSON_ANSWER, "<think:x>")
    assert ReplySpec.from_json(spec.to_json()) == spec
    for text in (
        "[]",
        "{",
        json.dumps({"tool": []}),
        json.dumps({"format": 1}),
        json.dumps({"format": "qwen3", "prefix": 1}),
    ):
        with pytest.raises(constrained.ConstrainedError):
            ReplySpec.from_json(text).parser()


def test_a_very_deep_reply_is_parsed_and_freed():
    depth = 60_000
    text = replies.call("glm47", "f", {"a": "[" * depth + "]" * depth})
    message = constrained.parse(text, [tool(a="array")], "glm47")
    assert len(message["tool_calls"][0]["function"]["arguments"]) == 2 * depth + 7


def test_reasoning_that_opens_call_after_call_is_followed_in_bounded_work():
    parser = ReplySpec("glm47", [tool(a={"type": "string", "maxLength": 10**6})], prefix="<think>").parser()
    text = "<tool_call>f<arg_key>a</arg_key><arg_value>x" * 60
    parser.feed(text)
    assert len(parser._threads) == 1 + LIMITS.rehearsals
    parser.feed("</think>")
    parser.finish()
    assert parser.message["reasoning"] == text
