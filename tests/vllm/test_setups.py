"""Real servers of other shapes, and the offline class. Each takes a minute to start."""

import json
import re
import subprocess
import sys

import pytest

from ..test_docs import examples
from .clients import ENDS, Answer, ask, connect
from .replay import TEMPLATE
from .server import GRAMMAR_DRAFTS, NGRAM_DRAFTS, OURS, Refused, metric, serve
from .test_server import BOTH, CALLS, OSLO, SCHEMA, SUM, TOOLS, at_once, every_answer

MP, SYNC = ("--distributed-executor-backend", "mp"), ("--no-async-scheduling",)
DRAFT_MODEL = (
    "--speculative-config",
    json.dumps(
        {"method": "draft_model", "model": "ibm-granite/granite-4.0-350m", "num_speculative_tokens": 3}
    ),
)
SETUPS = {
    "no drafts": (),
    "n-gram drafts": NGRAM_DRAFTS,
    "grammar drafts, not async, in worker processes": (*GRAMMAR_DRAFTS, *SYNC, *MP),
    "a draft model": DRAFT_MODEL,
}


@pytest.mark.parametrize("setup", SETUPS)
def test_the_same_calls_however_the_engine_runs(setup):
    with serve(*OURS, *SETUPS[setup]) as url:
        clients = connect(url)
        for api, answer in every_answer(clients, BOTH, TOOLS):
            assert answer == Answer(ENDS["calls"][api], calls=CALLS)
        assert (metric(url, "spec_decode_num_accepted_tokens_total") > 0) == (setup != "no drafts")


def test_half_the_flags():
    with pytest.raises(Refused, match="all three of these flags"), serve(*OURS[2:]):
        pass


@pytest.fixture(scope="module")
def thinking():
    """With n-gram drafts and no async scheduling, and with a stock reasoning parser beside ours."""
    flags = (
        "--additional-config.constrained_format",
        "qwen3",
        "--chat-template",
        TEMPLATE,
        "--reasoning-parser",
        "qwen3",
    )
    with serve(*OURS, *flags, *NGRAM_DRAFTS, *SYNC) as url:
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
    for _, answer in every_answer(thinking, OSLO, TOOLS, "required", parallel=False, extra=off):
        assert (answer.reasoning, answer.calls) == ("", CALLS[:1])


def test_a_response_format_after_reasoning(thinking):
    answer = ask(thinking, "chat", True, SUM, schema=SCHEMA, budget=5)
    assert answer.reasoning and list(json.loads(answer.content)) == ["n"]


def test_a_regex_waits_for_the_stock_reasoning_parser(thinking):
    extra = {"structured_outputs": {"regex": r"\d{3}"}}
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


def test_the_offline_example(tmp_path):
    small = "dtype='float32', enforce_eager=True, max_model_len=2048, max_num_seqs=4, kv_cache_memory_bytes=1 << 29"
    code = examples("docs/vllm.md", "python").replace('350m")', f'350m", {small})')
    (tmp_path / "example.py").write_text(code)
    done = subprocess.run([sys.executable, tmp_path / "example.py"], capture_output=True, text=True)
    assert """{'name': 'get_weather', 'arguments': '{"city": "Oslo"}'}""" in done.stdout, (
        done.stdout + done.stderr
    )
