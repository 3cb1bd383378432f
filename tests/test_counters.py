"""What an operator can read."""

import itertools
import json
import logging

import constrained
from constrained.serving.host import Host
from constrained.tokens import steps

from . import vocabularies
from .support import tool


def test_each_counter_counts_its_event(monkeypatch):
    compiler = constrained.Compiler(vocabularies.byte_level(), "qwen3")
    compiler._grammars.max_bytes, before = 1 << 30, compiler.stats()
    tools = [tool("counted", a={"type": "array", "uniqueItems": True})]
    matcher, _, _ = (compiler.compile_tools(tools, "required").matcher() for _ in range(3))
    assert (matcher.validate_tokens(b"<tool"), matcher.validate_tokens(b"<txx")) == (5, 2)
    constrained.verify_drafts([matcher], [[*b"<xy?"]], [[-1, 0, 1, -1]])
    matcher.propose(5)
    clock = itertools.count()
    monkeypatch.setattr(steps, "perf_counter", lambda: 1000 * next(clock))
    slow = compiler.stats()["slow_steps"]
    assert all(map(matcher.accept_token, b"<tool_call>{")) and matcher.mask()
    stats = compiler.stats()
    grown = {key: stats["grammars"][key] - before["grammars"][key] for key in ("entries", "hits", "misses")}
    assert grown == {"entries": 1, "hits": 2, "misses": 1}
    assert (stats["relaxed_keywords"], stats["refused_drafts"]) == ({"uniqueItems": 1}, 3)
    assert (stats["slow_steps"] - slow, stats["slowest_step_ms"]) == (1, 1_000_000)


def test_an_engine_logs_them_once_a_minute(caplog):
    tokenizer = vocabularies.byte_level()
    host = Host(tokenizer, "qwen3", len(tokenizer))
    with caplog.at_level(logging.INFO):
        for _ in range(3):
            host.report(logging.getLogger("server"))
    [line] = caplog.messages
    assert json.loads(line.removeprefix("constrained counters: ")) == host.compiler.stats()
