"""The `constrained` command."""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from .display import Display, caret, trace
from .errors import ConstrainedError, ParseError
from .grammar.format import builtin_formats, load_format
from .inputs import read_json, read_texts
from .reply.parser import Parser
from .reply.tracer import Tracer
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
        with suppress(OSError):
            sys.stdout.flush()  # What was printed comes before the error.
        print(f"constrained: {error}{caret(error) if isinstance(error, ParseError) else ''}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _arguments() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="constrained", description="Tool calls that are always well-formed.")
    commands = top.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Any) -> argparse.ArgumentParser:
        parser = commands.add_parser(
            run.__name__[1:].replace("_", "-"), help=run.__doc__, description=run.__doc__
        )
        parser.set_defaults(run=run)
        return parser

    check, compile, parse, generate = map(command, (_check, _compile, _parse, _generate))
    _, check_format = map(command, (_formats, _check_format))
    check_format.add_argument("format", metavar="FILE", help=_FORMAT_HELP)
    check_format.add_argument(
        "--template", metavar="FILE", help="a Jinja chat template, in place of the model's"
    )
    for parser in generate, check_format:
        parser.add_argument("--model", required=True, help="a Hugging Face model's name or folder")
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
    parse.add_argument(
        "--trace", action="store_true", help="show the capture that each part of the reply is in"
    )
    generate.add_argument("prompt", metavar="PROMPT")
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
    request = _body(read_json(options.tools))
    request["tool_choice"] = options.tool_choice or request["tool_choice"]
    return request | ({"parallel_tool_calls": False} if options.no_parallel else {})


def _spec(options: argparse.Namespace) -> ReplySpec:
    prefix = reasoning_prefix(named_format(options.format), options.reasoning, options.prefix)
    return ReplySpec(options.format, prefix=prefix, **_request(options))


def _check(options: argparse.Namespace) -> None:
    """Say for each tool what is enforced, what is relaxed and what is wrong."""
    if options.schema is not None:
        reports = [("schema", findings(read_json(options.schema), None))]
    else:
        reports = list(request_findings(**_body(read_json(options.tools)), format=options.format))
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
        machine = schema_machine(read_json(options.schema), options.relax)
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
    if options.trace and options.stream:
        raise ConstrainedError("--trace and --stream each replace the message; give one of them")
    machine = _spec(options)._machine()
    parser = Parser(machine, tracer := Tracer(machine) if options.trace else None)
    emit = _print_delta if options.stream else lambda delta: None
    try:
        for text in read_texts(options.file, "the reply"):
            for piece in text if tracer else [text]:  # A trace then gets as far as an error.
                for delta in parser.feed(piece):
                    emit(delta)
        for delta in parser.finish(options.truncated):
            emit(delta)
    finally:
        if tracer:
            print(trace(tracer.spans))
    if not (options.stream or options.trace):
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
    emit = _print_delta if options.stream else Display()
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
    for format in map(load_format, builtin_formats()):
        aliases = f" (also: {', '.join(format.aliases)})" if format.aliases else ""
        print(f"{format.name:{width}}  {format.about}{aliases}")


def _check_format(options: argparse.Namespace) -> None:
    """Test a grammar file against the turns that a model's chat template writes."""
    format = load_format(options.format)
    try:
        from .generation.loading import load_tokenizer
    except ImportError as error:
        raise ConstrainedError(f"check-format needs {error.name}: install the 'transformers' extra") from None
    from .detect import Evidence
    from .probes import CALL, PROBES
    from .tokens.vocabulary import Vocabulary

    tokenizer = load_tokenizer(options.model)
    if options.template:
        tokenizer.chat_template = "".join(read_texts(options.template, "the template"))
    evidence = Evidence(tokenizer, Vocabulary(tokenizer, None))
    format, wrong = evidence.settle(format), []
    if evidence.prober.read(format, CALL) is None:
        raise ConstrainedError(f"the chat template writes no call to test with{evidence.prober.refusal}")
    for probe in PROBES:
        reading = evidence.prober.read(format, probe)
        if reading is None:
            print(f"{probe.title}: the template doesn't write it")
        elif found := reading.difference:
            offset = len(reading.reply[: found.position].encode())
            print(f"{probe.title}: differs at byte {offset} of {reading.reply!r}\n  {found}{caret(found)}")
            wrong.append(probe.title)
        else:
            print(f"{probe.title}: read back exactly{f', up to {reading.stop}' if reading.stop else ''}")
    if wrong:
        raise ConstrainedError(f"{format} and the template differ in: {', '.join(wrong)}")


def _print_delta(delta: Delta) -> None:
    print(json.dumps(delta, ensure_ascii=False), flush=True)
