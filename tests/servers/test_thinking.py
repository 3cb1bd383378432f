"""A real server with a template that opens reasoning. It takes a minute to start."""

import json
import re

import pytest

from . import SERVER
from .clients import ENDS, ask, connect
from .launch import TEMPLATE
from .test_server import CALLS, OSLO, SCHEMA, SUM, TOOLS, at_once, every_answer, server


@pytest.fixture(scope="module")
def thinking():
    """With n-gram drafts, and with a stock reasoning parser beside ours."""
    flags = ("--chat-template", TEMPLATE, "--reasoning-parser", "qwen3", *server.NGRAM_DRAFTS)
    flags += ("--no-async-scheduling",) * (SERVER == "vllm")
    with server.serve(*server.OURS, *flags, format="qwen3") as url:
        yield connect(url)


STORY = "Tell me a long story, and only then get the weather in Oslo."


def test_a_budget_ends_reasoning_and_the_call_follows(thinking):
    ways = [
        (api, stream, budget)
        for api in ("chat", "responses")
        for stream, budget in ((False, 6), (True, 6), (True, 0))
    ]
    answers = at_once(
        *(lambda w=w: ask(thinking, *w[:2], STORY, TOOLS, "get_weather", budget=w[2]) for w in ways)
    )
    for (_, _, budget), answer in zip(ways, answers, strict=True):
        assert [name for name, _ in answer.calls] == ["get_weather"] and not answer.content
        assert bool(answer.reasoning) == bool(budget) and len(answer.reasoning.split()) <= budget


def test_thinking_on_and_off(thinking):
    for api, answer in every_answer(thinking, STORY, max_tokens=8):
        assert answer.reasoning and not answer.content and answer.end == ENDS["length"][api]
    off = {"chat_template_kwargs": {"enable_thinking": False}}
    off |= {"thinking": {"type": "disabled"}} if SERVER == "sglang" else {}  # for its Messages API
    for _, answer in every_answer(thinking, OSLO, TOOLS, "required", parallel=False, extra=off):
        assert (answer.reasoning, answer.calls) == ("", CALLS[:1])


def test_a_response_format_after_reasoning(thinking):
    answer = ask(thinking, "chat", True, SUM, schema=SCHEMA, budget=5)
    assert answer.reasoning and list(json.loads(answer.content)) == ["n"]


def test_a_regex_waits_for_the_stock_reasoning_parser(thinking):
    extra = server.constraint("regex", r"\d{3}")
    on, off = at_once(
        lambda: ask(thinking, "chat", False, STORY, max_tokens=8, extra=extra),
        lambda: ask(
            thinking,
            "chat",
            True,
            STORY,
            extra=extra | {"chat_template_kwargs": {"enable_thinking": False}},
        ),
    )
    assert on.reasoning and not on.content and re.fullmatch(r"\d{3}", off.content)
