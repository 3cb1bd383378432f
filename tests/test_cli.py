import json
import re
import subprocess
import sys

import pytest
import xgrammar

from constrained import ReplySpec

from . import replies
from .support import FORMATS, GRANITE, add_up, plain, tool

TOOLS = [tool("get_weather", city="string")]
REPLY = replies.reply("qwen3", [("get_weather", {"city": "北京"})], "Hi", "Hm")
MESSAGE = {
    "reasoning": "Hm",
    "content": "Hi",
    "tool_calls": [{"name": "get_weather", "arguments": {"city": "北京"}}],
}


@pytest.fixture
def run(tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    (tmp_path / "reply.txt").write_text(REPLY, "utf-8")

    def run(line, *more, stdin=b""):
        command = [sys.executable, "-m", "constrained", *line.split(), *more]
        done = subprocess.run(command, input=stdin, capture_output=True, cwd=tmp_path)
        assert b"Traceback" not in done.stderr
        return done.returncode, done.stdout.decode(), done.stderr.decode()

    return run


def test_check_says_what_becomes_of_each_keyword(run, tmp_path):
    tags = {"type": "array", "uniqueItems": True, "maxitems": 3, "items": {"$ref": "#/$defs/tag"}}
    good = tool("tag", tags=tags)
    good["function"]["parameters"]["$defs"] = {"tag": {"type": "string", "format": "slug", "maxLength": 9}}
    (tmp_path / "one.json").write_text(json.dumps([good]))
    status, out, _ = run("check one.json")
    assert (status, out.splitlines()) == (
        0,
        [
            "tool 'tag'",
            "  enforced /: type, properties, required",
            "  enforced /properties/tags: type, items",
            "  ignored  /properties/tags/maxitems: not a keyword; did you mean 'maxItems'?",
            "  enforced /properties/tags/items: $ref",
            "  enforced /$defs/tag: type, maxLength",
            "  ignored  /$defs/tag/format: 'slug' is not a format of the specification",
            "  relaxed  /properties/tags/uniqueItems: the items are not all from one enum of scalars",
        ],
    )
    body = {"tools": [tool("bad", a="strng"), good, good, {}], "tool_choice": "other"}
    status, out, error = run("check -", stdin=json.dumps(body).encode())
    assert status == 1 and "in tool 'bad', tool 'tag', tools[3], request" in error
    for line in (
        "/properties/a/type: unknown type",
        "an earlier tool",
        "has no name",
        "not among the tools",
        "relaxed",
    ):
        assert line in out


def test_a_huge_file_is_refused_unread(run):
    status, _, error = run("check --schema -", stdin=b" " * (65 << 20))
    assert status == 1 and "over 64 MiB" in error


def test_formats(run):
    assert [line.split()[0] for line in run("formats")[1].splitlines()] == sorted(FORMATS)


def test_compile(run):
    status, ebnf, _ = run(
        "compile tools.json --format glm47 --tool-choice required --no-parallel --reasoning"
    )
    assert (status, ebnf) == (0, ReplySpec("glm47", TOOLS, "required", False, prefix="<think>").to_ebnf())
    xgrammar.Grammar.from_ebnf(ebnf)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_request_body_brings_its_settings(run, encoding):
    body = json.dumps(
        {"messages": [], "tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False}
    )
    assert (
        run("compile - --format qwen3", stdin=body.encode(encoding))[1]
        == ReplySpec("qwen3", TOOLS, "required", False).to_ebnf()
    )


def test_compile_a_bare_schema(run):
    schema = b'{"type": "array", "items": {"type": "string"}, "uniqueItems": true}'
    assert run("compile --schema -", stdin=schema)[0] == 1
    status, ebnf, warning = run("compile --schema - --relax", stdin=schema)
    assert status == 0 and warning.startswith("constrained: not enforced: /uniqueItems: the items are not")
    xgrammar.Grammar.from_ebnf(ebnf)


def test_parse(run):
    assert plain(json.loads(run("parse tools.json --format qwen3 reply.txt")[1])) == MESSAGE
    rest = REPLY.removeprefix("<think>").encode("utf-8-sig")
    assert plain(json.loads(run("parse tools.json --format qwen3 --reasoning", stdin=rest)[1])) == MESSAGE
    lines = run("parse tools.json reply.txt --format qwen3 --stream")[1].splitlines()
    assert plain(add_up(map(json.loads, lines))) == MESSAGE


def test_a_bad_reply_gets_its_line_and_a_caret(run):
    assert run(
        "parse tools.json --format glm47", stdin="Hi\n好<tool_call>get_weather<arg_key>town".encode()
    ) == (
        1,
        "",
        "constrained: line 2, column 33: unexpected 't'; expected 'city'\n"
        "  好<tool_call>get_weather<arg_key>town\n"
        "                                   ^\n",
    )


@pytest.mark.parametrize(
    ("line", "stdin", "cause"),
    [
        ("compile absent.json --format qwen3", b"", "absent.json"),
        ("compile - --format qwen3", b"[1,]", "not valid JSON: Expecting value: line 1"),
        ("compile - --format qwen3", b"[" * 100_000, "nested too deeply"),
        ("compile - --format qwen3", b'{"name": "a", "name": "b"}', "two values"),
        ("compile - --format qwen3", b'{"name": "f", "parameters": {"type": 1}}', "tool 'f', /type"),
        ("compile --schema -", b'{"minimum": NaN}', "/minimum: must be a number"),
        ("compile tools.json", b"", "needs --format"),
        ("compile tools.json --format reply.txt", b"", "reply.txt:1:1"),
        ("parse - --format qwen3", b"", "can't both"),
        ("parse tools.json --format qwen3", b"\xff", "not UTF-8"),
        ("generate --model ./tools.json --tools tools.json Hi", b"", "can't load the model"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_error_is_one_message(run, line, stdin, cause):
    status, output, message = run(line, stdin=stdin)
    assert (status, output, message.count("\n")) == (1, "", 1)
    assert cause in message


def test_windows_line_endings_never_end_up_in_a_value(run):
    reply = replies.call("qwen3_coder", "get_weather", {"city": "Oslo"}).replace("\n", "\r\n")
    status, _, message = run("parse tools.json --format qwen3_coder", stdin=reply.encode())
    assert status == 1
    assert "Windows line endings" in message


@pytest.mark.parametrize(
    ("options", "most_passes"),
    [("", 3), (f"--no-grammar-drafts --draft-model {GRANITE} --temperature 0.3 --seed 1", 6)],
    ids=["grammar drafts", "a draft model"],
)
def test_generate_streams_a_real_call(run, options, most_passes):
    status, output, counts = run(
        f"generate --model {GRANITE} --tools tools.json --stream {options}", "What is the weather in Oslo?"
    )
    tokens, passes, accepted, _ = map(int, re.findall(r"\d+", counts.splitlines()[-1]))
    assert passes <= most_passes and tokens - accepted in (passes, passes - 1)
    deltas = list(map(json.loads, output.splitlines()))
    assert (status, plain(add_up(deltas))["tool_calls"]) == (
        0,
        [{"name": "get_weather", "arguments": {"city": "Oslo"}}],
    )
    assert len(deltas) > 3


def test_a_trace_is_coloured_and_gets_as_far_as_an_error(run, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("FORCE_COLOR", "1")
    reply = replies.reply("kimi_k2", [("get_weather", {"town": "Oslo"})], "Hi\x1b[2J", "Hm")
    status, out, err = run("parse tools.json --format kimi_k2 --trace", stdin=reply.encode())
    painted = dict(re.findall(r"\x1b\[(\d+)m([^\x1b]*)\x1b\[0m", out.splitlines()[0]))
    assert (
        painted.items()
        >= {"35": "Hm", "0": r"Hi\x1b[2J", "33": "get_weather", "34": ":0", "32": '{"'}.items()
    )
    assert status == 1 and "expected 'city'" in err


def test_check_format_points_at_the_first_byte_that_differs(run, tmp_path):
    (tmp_path / "mine.ebnf").write_text(
        """reply ::= @content @call('<tool_call>\\n{"name": "' @name '", "args": ' @arguments '}\\n</tool_call>')*"""
    )
    status, out, err = run(f"check-format mine.ebnf --model {GRANITE}")
    start = '<tool_call>\n{"name": "probe_tool", "arg'
    assert status == 1 and out.startswith(f"a call: differs at byte {len(start)} of ")
    assert "an answer: read back exactly" in out and "differ in: a call" in err
    (tmp_path / "plain.jinja").write_text("{{ raise_exception('no tools here') }}")
    assert (
        "writes no call to test with: no tools here"
        in run(f"check-format qwen3 --model {GRANITE} --template plain.jinja")[2]
    )
