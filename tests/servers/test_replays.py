"""Replies that Granite can't be made to write, replayed through a server's serving layer in deltas of 1 to 6 tokens."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import anthropic
import openai
import pytest

from constrained.serving.host import Host

from .. import replies
from ..support import GRANITE, tool
from . import SERVER
from .clients import ENDS, Answer, every_way

WEATHER = [tool("weather", city="string")]
CITIES = [("weather", {"city": city}) for city in ("Oslo", "Lima", "Pune", "Kobe")]


def failures():
    book = [tool("book", day="string", kilos="number", crop={"type": "string", "enum": ["小麦", "玉米"]})]
    booked = [("book", {"day": "2031-08-14", "kilos": 7.5, "crop": "玉米"})]
    text = replies.reply("glm47", booked, "好的。", "Book it.").removeprefix("<think>")
    yield "GLM-5.1", ("glm47", text, "<think>", book, "auto", ("好的。", "Book it.", booked))

    blocks = "\n\n".join(replies.call("qwen3", *call) for call in CITIES).replace("tool_call>", "tools>")
    thought = f"I will write:\n{blocks}\nThat covers it."
    for choice in "auto", "required":
        yield (
            f"Qwen3-Next, {choice}",
            (
                "qwen3",
                f"{thought}\n</think>\n\n{blocks}",
                "<think>\n",
                WEATHER,
                choice,
                ("", thought, CITIES),
            ),
        )

    union = {"anyOf": [{"type": "Str"}, {"type": "list", "items": {"type": "INT"}}]}
    mix = [tool("mix", code="str", tins="int", gloss="Bool", extra="dict", a=union, b=union)]
    mixed = [("mix", {"code": "310", "tins": 4, "gloss": False, "extra": {"x": 1}, "a": [4], "b": "[4.5]"})]
    text = replies.reply("hunyuan_v3", mixed, None, "Mix.").replace(">", ":opensource>")
    yield "Hunyuan", ("hunyuan_v3?suffix=:opensource", text, "", mix, "required", ("", "Mix.", mixed))

    quoted = replies.call("granite4", "weather", json.dumps({"city": 'Li"ma 😀'}))
    text = f"Both.\n{replies.call('granite4', *CITIES[0])}\nAnd:\n{quoted}\nDone."
    calls = [CITIES[0], ("weather", {"city": 'Li"ma 😀'})]
    yield "Granite", ("granite4", text, "", WEATHER, "auto", ("Both.\nAnd:\nDone.", "", calls))

    calls = [("weather", {"city": "𪚥鱻"})]
    text = "想𪚥\n</think>\n\n" + replies.reply("ernie45_vl", calls, "查鱻。")
    yield "ERNIE", ("ernie45_vl", text, "<think>\n", WEATHER, "auto", ("查鱻。", "想𪚥", calls))


FAILURES = dict(failures())


@every_way
@pytest.mark.parametrize("name", FAILURES)
def test_a_field_failure_comes_out_right(replay, name, api, stream):
    format, text, opening, tools, choice, parts = FAILURES[name]
    for seed in range(1 if not stream else 200 if (api, name) == ("chat", "Hunyuan") else 25):
        answer = replay(format, text, opening, api, stream, tools, choice, seed=seed)
        assert answer == Answer(ENDS["calls"][api], *parts)
        assert len(set(answer.ids)) == len(answer.calls)


@every_way
@pytest.mark.parametrize(
    ("opening", "text"), [("<think>\n", "\n</think>\n\n"), ("<think>\n\n</think>\n\n", "")]
)
def test_ernies_empty_replies(replay, api, stream, opening, text):
    answer = replay("ernie45_vl", text, opening, api, stream, WEATHER)
    assert (answer.content, answer.reasoning, answer.calls) == ("", "", [])


TWO_CALLS = "Both.\n" + replies.calls("granite4", *CITIES[:2])


@every_way
def test_a_call_cut_by_the_limit_never_looks_finished(replay, api, stream):
    for limit in range(4, 40, 1 + (api != "chat")):
        answer = replay("granite4", TWO_CALLS, "", api, stream, WEATHER, max_tokens=limit, seed=limit)
        assert (answer.end, answer.content.strip()) == (ENDS["length"][api], "Both.")
        assert answer.calls == CITIES[: len(answer.calls)] and len(answer.calls) <= (limit > 20)


@every_way
@pytest.mark.parametrize(
    ("stop", "content", "count"),
    [
        ("th.", "Bo", 0),
        ("slo", "Both.", 0),
        ("}\n</tool", "Both.", 0),
        ('ima"', "Both.", 1),
        ("never there", "Both.", 2),
    ],
)
def test_a_call_cut_by_a_stop_string_is_never_sent(replay, api, stream, stop, content, count):
    for seed in range(8 if stream else 1):
        answer = replay("granite4", TWO_CALLS, "", api, stream, WEATHER, stop=stop, seed=seed)
        assert answer == Answer(ENDS["calls" if count else "stop string"][api], content, "", CITIES[:count])


@every_way
def test_a_call_that_breaks_a_relaxed_keyword_is_an_error(replay, api, stream):
    tools = [tool("f", a={"type": "array", "uniqueItems": True})]
    with pytest.raises((openai.APIError, anthropic.APIError, AssertionError), match="uniqueItems"):
        replay("granite4", replies.call("granite4", "f", {"a": [1, 1]}), "", api, stream, tools)


@every_way
def test_reasoning_is_split_off_without_tools(replay, api, stream):
    answer = replay("qwen3", "Hm.\n</think>\n\nHello.", "<think>\n", api, stream)
    assert (answer.reasoning, answer.content) == ("Hm.", "Hello.")


@pytest.mark.skipif(SERVER != "vllm", reason="an option of vLLM's")
@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize("stream", [False, True])
def test_reasoning_can_be_left_out(replay, api, stream):
    answer = replay(
        "qwen3", "Hm.\n</think>\n\nHello.", "<think>\n", api, stream, extra={"include_reasoning": False}
    )
    assert (answer.reasoning, answer.content) == ("", "Hello.")


@pytest.mark.parametrize("stream", [False, True])
def test_a_stock_reasoning_parser_beside_ours(replay, stream):
    flags = ("--reasoning-parser", "qwen3")
    format, text, opening, tools, choice, parts = FAILURES["Qwen3-Next, required"]
    assert replay(format, text, opening, "chat", stream, tools, choice, flags=flags) == Answer(
        "tool_calls", *parts
    )
    with pytest.raises(openai.APIError):  # The core finds a token that the masks ban.
        replay(format, "Hm.</think>No call.", opening, "chat", stream, tools, choice, flags=flags)


@every_way
def test_a_budget_is_kept_by_the_masks(replay, api, stream):
    """The Messages API takes no budget below 1,024."""
    run = partial(replay, "qwen3", opening="<think>", api=api, stream=stream, budget=1024)
    assert run(" so" * 1024 + "</think>Hi").content == "Hi"
    with pytest.raises((openai.APIError, anthropic.APIError, AssertionError)):
        run(" so" * 1025 + "</think>Hi")


@pytest.mark.parametrize("stream", [False, True])
def test_reasoning_tokens_are_counted(front_end, stream):
    (client, _), core, tokenizer = front_end("qwen3", ())
    core.script, core.size = [*tokenizer.encode("So, yes</think>Hi"), tokenizer.eos_token_id], lambda: 2
    made = client.responses.create(
        model=GRANITE, input="Open with <think>.", stream=stream, max_output_tokens=9
    )
    response = list(made)[-1].response if stream else made
    assert response.usage.output_tokens_details.reasoning_tokens == 4


def test_a_null_tool_choice_is_auto(replay):
    answer = replay("granite4", TWO_CALLS, "", "chat", False, WEATHER, extra={"tool_choice": None})
    assert answer.calls == CITIES[:2]


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_a_slow_compile_holds_up_no_other_request(replay, monkeypatch, api):
    """The first request's compile can end only once the second is answered."""
    run, compile = partial(replay, "granite4", "Hi", "", api, False), Host.compile
    begun, answered = threading.Event(), threading.Event()

    def slow(host, payload):
        if not begun.is_set():
            begun.set()
            assert answered.wait(60)
        return compile(host, payload)

    run()
    monkeypatch.setattr(Host, "compile", slow)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(run, WEATHER)
        assert begun.wait(60) and run(WEATHER).content == "Hi"
        answered.set()
        assert first.result().content == "Hi"


@every_way
def test_a_tool_without_parameters(replay, api, stream):
    parameters = {"type": "object", "properties": {}} if api == "messages" else None
    tools = [{"type": "function", "function": {"name": "now", "parameters": parameters}}]
    assert replay("granite4", replies.call("granite4", "now", {}), "", api, stream, tools).calls == [
        ("now", {})
    ]


def test_a_budget_means_nothing_to_a_format_without_reasoning(replay):
    assert replay("granite4", "Hi", "", "messages", True, budget=1024).content == "Hi"
