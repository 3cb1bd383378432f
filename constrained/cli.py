"""The `constrained` command."""

from __future__ import annotations

import argparse
import codecs
import json
import os
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from io import BufferedReader
from typing import Any, cast

from .errors import ConstrainedError, LimitError, ParseError
from .grammar.format import builtin_formats, load_format
from .limits import LIMITS
from .reply.writer import Delta
from .report import findings, request_findings
from .schema.request import chat_tools
from .spec import ReplySpec, ebnf_of, named_format, reasoning_prefix, schema_machine

_TOOLS_HELP = "a JSON file, or -: a list of tools, one tool, or a request body (OpenAI, Anthropic or MCP)"
_FORMAT_HELP = "a name from `constrained formats`, or the path of a grammar file"


def main(argv: Sequence[str] | None = None) -> int:
    options = _arguments().parse_args(argv)
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it exits
        return 1
    except (ConstrainedError, OSError) as error:
        print(
            f"constrained: {error}{_caret(error) if isinstance(error, ParseError) else ''}", file=sys.stderr
        )
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _arguments() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="constrained", description="Tool calls that are always well-formed.")
    commands = top.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Any) -> argparse.ArgumentParser:
        parser = commands.add_parser(run.__name__[1:], help=run.__doc__, description=run.__doc__)
        parser.set_defaults(run=run)
        return parser

    check, compile, parse, generate, _ = map(command, (_check, _compile, _parse, _generate, _formats))
    for parser in check, compile:
        source = parser.add_mutually_exclusive_group(required=True)
        source.add_argument("tools", metavar="TOOLS", nargs="?", help=_TOOLS_HELP)
        source.add_argument("--schema", metavar="FILE", help="a bare JSON Schema, in place of TOOLS")
    check.add_argument("--format", help=f"also find what this format can't write: {_FORMAT_HELP}")
    compile.add_argument(
        "--relax", action="store_true", help="with --schema: leave out what can't be enforced"
    )
    parse.add_argument("tools", metavar="TOOLS", help=_TOOLS_HELP)
    # No nargs="?": before Python 3.12 that is filled, as empty, before any option that follows TOOLS.
    parse.add_argument("file", metavar="[FILE]", default="-", help="the reply (default: -)").required = False
    parse.add_argument("--truncated", action="store_true", help="the reply was cut, as by a token limit")
    generate.add_argument("prompt", metavar="PROMPT")
    generate.add_argument("--model", required=True, help="a Hugging Face model's name or folder")
    generate.add_argument("--tools", metavar="TOOLS", required=True, help=_TOOLS_HELP)
    generate.add_argument("--format", default="auto", help=f"{_FORMAT_HELP} (default: from the model)")
    generate.add_argument("--max-tokens", metavar="N", type=int, default=1024, help="default: 1024")
    generate.add_argument("--temperature", metavar="T", type=float, default=0.0, help="default: 0, greedy")
    generate.add_argument("--seed", metavar="N", type=int, help="for sampling (default: a random one)")
    generate.add_argument("--draft-model", metavar="MODEL", help="a smaller model with the same tokenizer")
    generate.add_argument("--no-grammar-drafts", action="store_true", help="the grammar drafts no tokens")
    for parser in compile, parse:
        parser.add_argument("--format", required=parser is parse, help=_FORMAT_HELP)
        parser.add_argument(
            "--reasoning", action="store_true", help="the prompt has opened a reasoning block"
        )
        parser.add_argument("--prefix", default="", help="the part of the reply that the prompt holds")
    for parser in parse, generate:
        parser.add_argument("--stream", action="store_true", help="print OpenAI's deltas, one to a line")
    for parser in compile, parse, generate:
        parser.add_argument("--tool-choice", metavar="CHOICE", help="auto, required, none, or a tool's name")
        parser.add_argument("--no-parallel", action="store_true", help="allow one call at most")
    return top


def _chunks(path: str) -> Iterator[bytes]:
    """A file's bytes, as they arrive."""
    with nullcontext(cast(BufferedReader, sys.stdin.buffer)) if path == "-" else open(path, "rb") as file:
        yield from iter(lambda: file.read1(1 << 16), b"")


def _load(path: str) -> Any:
    name = "standard input" if path == "-" else path
    data = bytearray()
    for chunk in _chunks(path):
        data += chunk
        if len(data) > LIMITS.file_bytes:
            raise LimitError(f"{name} is over {LIMITS.file_bytes >> 20} MiB")
    try:
        return json.loads(data, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise ConstrainedError(f"{name} is nested too deeply") from None
    except ValueError as error:
        raise ConstrainedError(f"{name} is not valid JSON: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if members.setdefault(key, value) is not value and members[key] != value:
            raise ValueError(f"one object gives the key {key!r} two values")
    return members


def _body(tools: Any) -> dict[str, Any]:
    """A request body brings its own settings."""
    body = tools if isinstance(tools, dict) else {}
    text_format = body["text"].get("format") if isinstance(body.get("text"), dict) else None
    return {
        "tools": tools,
        "tool_choice": body.get("tool_choice") or body.get("function_call"),
        "parallel_tool_calls": body.get("parallel_tool_calls"),
        "response_format": body.get("response_format") or text_format,
    }


def _request(options: argparse.Namespace) -> dict[str, Any]:
    """Options win over a body's settings."""
    request = _body(_load(options.tools))
    request["tool_choice"] = options.tool_choice or request["tool_choice"]
    return request | ({"parallel_tool_calls": False} if options.no_parallel else {})


def _spec(options: argparse.Namespace) -> ReplySpec:
    prefix = reasoning_prefix(named_format(options.format), options.reasoning, options.prefix)
    return ReplySpec(options.format, prefix=prefix, **_request(options))


def _check(options: argparse.Namespace) -> None:
    """Say for each tool what is enforced, what is relaxed and what is wrong."""
    if options.schema is not None:
        reports = [("schema", findings(_load(options.schema), None))]
    else:
        reports = list(request_findings(**_body(_load(options.tools)), format=options.format))
    for title, found in reports:
        print(
            title, *(f"  {verdict:9}{pointer or '/'}: {text}" for verdict, pointer, text in found), sep="\n"
        )
    if wrong := [title for title, found in reports if any(finding.verdict == "wrong" for finding in found)]:
        raise ConstrainedError(f"something is wrong in {', '.join(wrong)}")


def _compile(options: argparse.Namespace) -> None:
    """Print the grammar for some tools, as EBNF that xgrammar loads."""
    if options.schema is not None:
        if (
            options.format
            or options.tool_choice
            or options.no_parallel
            or options.reasoning
            or options.prefix
        ):
            raise ConstrainedError("--schema gives bare JSON, and takes no option but --relax")
        machine = schema_machine(_load(options.schema), options.relax)
        ebnf, relaxed = ebnf_of(machine), machine.request.relaxed
    elif options.format is None:
        raise ConstrainedError(f"TOOLS needs --format: {', '.join(builtin_formats())}, or a grammar file")
    else:
        spec = _spec(options)
        ebnf, relaxed = spec.to_ebnf(), spec.relaxed
    for tool, pointer, _, reason in relaxed:
        print(
            f"constrained: not enforced: {f'tool {tool!r}, ' if tool else ''}{pointer}: {reason}",
            file=sys.stderr,
        )
    sys.stdout.write(ebnf)


def _parse(options: argparse.Namespace) -> None:
    """Print a model's reply as an OpenAI message."""
    if options.tools == options.file == "-":
        raise ConstrainedError("TOOLS and the reply can't both come from standard input")
    parser = _spec(options).parser()
    emit = _print_delta if options.stream else lambda delta: None
    try:
        for text in codecs.iterdecode(_chunks(options.file), "utf-8-sig"):
            for delta in parser.feed(text):
                emit(delta)
    except UnicodeDecodeError as error:
        raise ConstrainedError(f"the reply is not UTF-8 text: {error}") from None
    for delta in parser.finish(options.truncated):
        emit(delta)
    if not options.stream:
        print(json.dumps(parser.message, ensure_ascii=False, indent=2))


def _generate(options: argparse.Namespace) -> None:
    """Stream a real model's constrained reply."""
    request = _request(options)
    request["tools"] = chat_tools(request["tools"])
    if options.max_tokens < 1 or not options.temperature >= 0:
        raise ConstrainedError("--max-tokens must be 1 or more, and --temperature 0 or more")
    try:
        from .generation.loading import load_draft_model, load_model
        from .generation.reply import generate
    except ImportError as error:
        raise ConstrainedError(f"generate needs {error.name}: install the 'transformers' extra") from None
    model, tokenizer = load_model(options.model)
    request |= {name: getattr(options, name) for name in ("format", "max_tokens", "temperature", "seed")}
    if options.no_grammar_drafts:
        request["grammar_drafts"] = 0
    if options.draft_model:
        request["draft_model"] = load_draft_model(options.draft_model, tokenizer)
    reply = generate(model, tokenizer, [{"role": "user", "content": options.prompt}], **request)
    emit = _print_delta if options.stream else _Display()
    for delta in reply:
        emit(delta)
    if not options.stream:
        print(flush=True)
    if reply.finish_reason == "length":
        raise ConstrainedError(
            f"the reply was cut by --max-tokens {options.max_tokens}, or by the model's context"
        )
    print(
        f"{len(reply.tokens)} tokens in {reply.forward_passes} forward passes; "
        f"{reply.accepted_drafts} of {reply.drafted_tokens} draft tokens accepted",
        file=sys.stderr,
    )


def _formats(options: argparse.Namespace) -> None:
    """List the model families."""
    width = max(map(len, builtin_formats()))
    for name in builtin_formats():
        print(f"{name:{width}}  {load_format(name).about}")


def _print_delta(delta: Delta) -> None:
    print(json.dumps(delta, ensure_ascii=False), flush=True)


class _Display:
    """Prints deltas for a person: a line for each call, and reasoning under a heading."""

    def __init__(self) -> None:
        self._field: str | None = None

    def __call__(self, delta: Delta) -> None:
        [(field, value)] = delta.items()
        heading = "[reasoning]\n" if field == "reasoning" else ""
        if field == "tool_calls":
            function = value[0]["function"]
            field, heading, value = (
                f"call {value[0]['index']}",
                f"{function.get('name')} ",
                function["arguments"],
            )
        if field != self._field:
            value = (
                ("" if self._field is None else "\n\n" if self._field == "reasoning" else "\n")
                + heading
                + value
            )
        self._field = field
        print(value, end="", flush=True)


def _caret(error: ParseError) -> str:
    """The line of the error, cut to fit a terminal, with a caret under the place."""
    line = "".join(character if character.isprintable() else " " for character in error.source_line)
    before, after = line[: error.column - 1], line[error.column - 1 :]
    before = f"...{before[-60:]}" if len(before) > 63 else before
    width = sum(
        0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in before
    )
    hint = ""
    if error.source_line[error.column - 1 :].startswith("\r"):
        hint = "\nA reply is read byte for byte. If an editor gave it Windows line endings, save it with Unix ones."
    return f"\n  {before}{after[:30]}{'...' * (len(after) > 30)}\n  {' ' * width}^{hint}"
