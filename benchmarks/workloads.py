"""Requests for the benchmarks, made from BFCL's tools and from text that ships with Python."""

from __future__ import annotations

import argparse
import gzip
import json
import random
import re
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from constrained.grammar.format import load_format
from tests import replies

MODEL = "ibm-granite/granite-4.0-350m"
Tools = list[dict[str, Any]]
# The markers that the families' own vocabularies have as one token.
_TOKENS = re.compile(
    r"<\|[^<>\s]+>|<\w+\|>|<｜(?!DSML)[^<>]+｜>|｜DSML｜|\[/?[A-Z_]+\]|\]<\]minimax\[>\["
    r"|</?(?:\w+:)?(?:think|tool_calls?|tool_sep|arg_key|arg_value|response)>"
)


@dataclass
class Job:
    """A tool set, and a reply as tokens for each of its two uses. Each ends in the stop token."""

    tools: Tools
    replies: tuple[list[int], list[int]]


def arguments(description: str | None, requests: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("bfcl", type=Path, help="BFCL requests as gzipped JSON lines")
    parser.add_argument("--requests", type=int, default=requests, help="the most for one workload")
    parser.add_argument("--seed", type=int, default=0)
    return parser


def read_bfcl(path: Path, seed: int) -> list[dict[str, Any]]:
    with gzip.open(path, "rt", encoding="utf-8") as file:
        requests = [json.loads(line) for line in file]
    random.Random(seed).shuffle(requests)
    return requests


def add_markers(tokenizer: Any, format: str) -> Any:
    texts = load_format(format).texts
    tokenizer.add_tokens(sorted({token for text in texts for token in _TOKENS.findall(text)}))
    return tokenizer


def _ordered(value: Any, schema: dict[str, Any]) -> Any:
    """The peers need keys in the schema's order."""
    if isinstance(value, list):
        return [_ordered(item, schema.get("items", {})) for item in value]
    if isinstance(value, dict):
        known = schema.get("properties", {})
        return {key: _ordered(value[key], known.get(key, {})) for key in [*known, *value] if key in value}
    return value


def reply_text(calls: list[dict[str, Any]], tools: Tools, format: str = "granite4", prose: str = "") -> str:
    """As the format's chat template writes it. One of them takes a single call."""
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
    pairs = [(call["name"], _ordered(call["arguments"], schemas[call["name"]])) for call in calls]
    family = replies.FAMILIES[format]
    return str(replies.reply(format, pairs[: family.most_calls], prose))


def _tokens(tokenizer: Any, text: str) -> list[int]:
    return [*tokenizer.encode(text, add_special_tokens=False), tokenizer.eos_token_id]


def small_jobs(requests: list[dict[str, Any]], tokenizer: Any, format: str = "granite4") -> Iterator[Job]:
    """BFCL's requests with their reference calls. No tool's name comes twice, so a new set is new throughout."""
    seen: set[str] = set()
    for request in requests:
        names = {tool["function"]["name"] for tool in request["tools"]}
        if seen.isdisjoint(names):
            seen |= names
            tokens = _tokens(tokenizer, reply_text(request["calls"], request["tools"], format))
            yield Job(request["tools"], (tokens, tokens))


def agent_jobs(
    requests: list[dict[str, Any]], tokenizer: Any, seed: int, format: str = "granite4", size: int = 64
) -> Iterator[Job]:
    """Sets of tools that share none. A reply is prose and then a call that writes code, and never comes twice."""
    generator = random.Random(seed)
    # Each engine's tools must be new to it, and ours are cached per process, so these are not the small jobs'.
    named = {t["function"]["name"]: t for request in requests for t in request["tools"]}
    pool = [{**t, "function": {**t["function"], "name": f"app_{name}"}} for name, t in named.items()]
    prose = "\n".join(topics.values())
    sources = sorted(p for p in Path(sysconfig.get_path("stdlib")).glob("*.py") if p.stat().st_size > 20_000)

    def excerpt(text: str, tokens: int) -> str:
        start = generator.randrange(len(text) - 8000)
        return str(tokenizer.decode(tokenizer.encode(text[start : start + 8000])[:tokens]))

    def reply(tools: Tools) -> list[int]:
        source = generator.choice(sources)
        arguments = {"path": source.name, "text": excerpt(source.read_text(encoding="utf-8"), 380)}
        call = {"name": tools[-1]["function"]["name"], "arguments": arguments}
        return _tokens(tokenizer, reply_text([call], tools, format, excerpt(prose, 500)))

    for start in range(0, len(pool) - size + 2, size - 1):
        properties = {"path": {"type": "string"}, "text": {"type": "string"}}
        parameters = {"type": "object", "properties": properties, "required": ["path", "text"]}
        writer = {"type": "function", "function": {"name": f"write_file_{start}", "parameters": parameters}}
        tools = [*pool[start : start + size - 1], writer]
        yield Job(tools, (reply(tools), reply(tools)))
