"""Requests far larger than most, beside xgrammar and llguidance; and hostile ones, which must be refused quickly.

python -m benchmarks.large
"""

from __future__ import annotations

import json
import multiprocessing
import resource
import time
from collections.abc import Callable
from functools import partial
from pydoc_data.topics import topics
from random import Random
from typing import Any

import llguidance
import xgrammar
from transformers import AutoTokenizer

import constrained

from .engines import LLGuidance, Ours, XGrammar
from .workloads import MODEL, Tools, reply_text

_PATIENCE = 10  # seconds for one run
_PROSE = " ".join("".join(topics.values()).split())
_WORDS = sorted({word.lower() for word in _PROSE.split() if word.isascii() and word.isalpha()})


def _names(count: int) -> list[str]:
    random = Random(count)
    return [f"{'_'.join(random.sample(_WORDS, 2))}_{index}" for index in range(count)]


def _tool(name: str, properties: dict[str, Any], required: list[str]) -> dict[str, Any]:
    parameters = {"type": "object", "properties": properties, "required": required}
    return {
        "type": "function",
        "function": {"name": name, "description": "Does it.", "parameters": parameters},
    }


def _call(tools: Tools, index: int, arguments: dict[str, Any]) -> tuple[Tools, str]:
    return tools, reply_text([{"name": tools[index]["function"]["name"], "arguments": arguments}], tools)


def many_tools(count: int) -> tuple[Tools, str]:
    names = _names(count)
    tools = [_tool(name, {name[:6]: {"type": "string"}, "n": {"type": "integer"}}, ["n"]) for name in names]
    return _call(tools, count // 2, {names[count // 2][:6]: "Oslo", "n": 7})


def long_enum(count: int) -> tuple[Tools, str]:
    members = _names(count)
    return _call(
        [_tool("pick", {"it": {"type": "string", "enum": members}}, ["it"])], 0, {"it": members[count // 2]}
    )


def many_keys(count: int) -> tuple[Tools, str]:
    """A tenth of them are written."""
    keys = _names(count)
    tools = [_tool("set", {key: {"type": "string"} for key in keys}, [])]
    return _call(tools, 0, dict.fromkeys(keys[::10], "on"))


def long_raw_string(count: int) -> tuple[Tools, str]:
    text = _PROSE.replace("<", "(")[: count - 5]
    tools = [_tool("write", {"text": {"type": "string", "maxLength": count}}, ["text"])]
    return (
        tools,
        f"<tool_call>\n<function=write>\n<parameter=text>\n{text}\n</parameter>\n</function>\n</tool_call>",
    )


class RawOurs(Ours):
    def __init__(self, tokenizer: Any) -> None:
        self._compiler = constrained.Compiler(tokenizer, "qwen3_coder")
        self._bitmask = self._compiler.allocate_bitmask()


class RawXGrammar(XGrammar):
    def prepare(self, tools: Tools) -> Any:
        tag = xgrammar.get_model_structural_tag("qwen_3_coder", [*tools], reasoning=False)
        return tag.model_dump_json()


class RawLLGuidance(LLGuidance):
    """It is spared the watch for the closing tag: its string can't hold a `<`."""

    def prepare(self, tools: Tools) -> Any:
        (opener, closer), schema = self._markers, tools[0]["function"]["parameters"]["properties"]["text"]
        head, tail = map(
            json.dumps, ("\n<function=write>\n<parameter=text>\n", "</parameter>\n</function>\n")
        )
        return llguidance.LLMatcher.grammar_from_lark(
            f"start: <[{opener}]> {head} TEXT {tail} <[{closer}]>\nTEXT: /[^<]{{0,{schema['maxLength']}}}/"
        )


def _forked(work: Callable[[], str]) -> str:
    """So that every cache is as it was at start-up, and a run that hangs can be ended."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    (process := context.Process(target=lambda: theirs.send(work()))).start()
    theirs.close()
    try:
        return str(ours.recv()) if ours.poll(_PATIENCE) else f"over {_PATIENCE} s"
    except EOFError:
        return "dies"
    finally:
        process.kill()
        process.join()


def _timed(engine: Any, warm: Any, job: Any) -> str:
    """A small request goes first, since the first after a fork pays for copying pages."""
    engine.run(engine.prepare(warm[0]), warm[1])
    prepared, start = engine.prepare(job[0]), time.process_time()
    is_accepted = engine.run(prepared, job[1])
    return f"{1000 * (time.process_time() - start):.1f} ms" if is_accepted else "refuses"


def sizes(tokenizer: Any) -> None:
    def engines(ours: Any, xgr: Any, llg: Any) -> list[Any]:
        return [
            ours(tokenizer),
            xgr(tokenizer, False),
            xgr(tokenizer, True),
            llg(tokenizer, True),
            llg(tokenizer, False),
        ]

    def job(make: Callable[[int], tuple[Tools, str]], count: int) -> tuple[Tools, list[int]]:
        tools, text = make(count)
        return tools, [*tokenizer.encode(text, add_special_tokens=False), tokenizer.eos_token_id]

    plain, raw = engines(Ours, XGrammar, LLGuidance), engines(RawOurs, RawXGrammar, RawLLGuidance)
    print(f"{'compile and reply':26}" + "".join(f"{engine.name:>20.19}" for engine in plain))
    for make, count in (many_tools, 1000), (long_enum, 10_000), (long_raw_string, 2000), (many_keys, 200):
        for size in count, 10 * count:
            warm, large = job(make, 20), job(make, size)
            cells = [
                _forked(partial(_timed, engine, warm, large))
                for engine in (raw if make is long_raw_string else plain)
            ]
            print(f"{f'{make.__name__}, {size}':26}" + "".join(f"{cell:>20}" for cell in cells), flush=True)


def _nested(depth: int) -> Any:
    schema: Any = {}
    for _ in range(depth):
        schema = {"type": "array", "items": schema}
    return schema


_HOSTILE: dict[str, Callable[[], Any]] = {
    "a cycle of references": lambda: {"$ref": "#/$defs/a", "$defs": {"a": {"allOf": [{"$ref": "#"}]}}},
    "a cycle of required keys": lambda: {
        "type": "object",
        "properties": {"a": {"$ref": "#"}},
        "required": ["a"],
    },
    "a remote reference": lambda: {"$ref": "https://example.org/schema.json"},
    "nesting 10,000 deep": lambda: _nested(10_000),
    "an exponential allOf": lambda: {
        "allOf": [{"anyOf": [{"minimum": n}, {"maxLength": n}]} for n in range(60)]
    },
    "an allOf that doubles": lambda: {
        "$ref": "#/$defs/60",
        "$defs": {"0": {}} | {str(n + 1): {"allOf": [{"$ref": f"#/$defs/{n}"}] * 2} for n in range(60)},
    },
    "an exponential pattern": lambda: {"pattern": "[ab]*a[ab]{40}$"},
    "a thousand of those": lambda: {"anyOf": [{"pattern": f"a.{{{20 + n}}}b"} for n in range(1000)]},
    "100 MB of text": lambda: {"description": "x" * 10**8},
    "100 MB of properties": lambda: {"properties": {str(n): {"type": "string"} for n in range(3_300_000)}},
}


def _refusal(compiler: constrained.Compiler, make: Callable[[], Any]) -> str:
    """With 2 GiB more than the process has."""
    with open("/proc/self/statm", encoding="ascii") as file:
        limit = int(file.read().split()[0]) * resource.getpagesize() + (2 << 30)
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    schema = make()
    start = time.perf_counter()
    try:
        compiler.compile_json_schema(schema)
    except constrained.SchemaError as error:
        seconds = time.perf_counter() - start
        compiler.compile_json_schema({"const": "The process carries on."}).matcher().mask()
        return f"{seconds:5.2f} s  {error.reason:.80}"
    return "NOT REFUSED"


def main() -> None:
    tokenizer: Any = AutoTokenizer.from_pretrained(MODEL)
    compiler = constrained.Compiler(tokenizer)
    for title, make in _HOSTILE.items():
        print(f"{title:26}{_forked(partial(_refusal, compiler, make))}", flush=True)
    print()
    sizes(tokenizer)


if __name__ == "__main__":
    main()
