"""Replays for the options that only SGLang has."""

from functools import partial

import openai
import pytest

from ..servers.clients import ENDS, Answer, ask, every_way
from ..servers.test_replays import CITIES, FAILURES, TWO_CALLS, WEATHER


@every_way
def test_incremental_output(replay, api, stream):
    format, text, opening, tools, choice, parts = FAILURES["Qwen3-Next, auto"]
    run = partial(replay, format, api=api, stream=stream, flags=("--incremental-streaming-output",))
    assert run(text, opening, tools=tools, choice=choice) == Answer(ENDS["calls"][api], *parts)
    assert run(TWO_CALLS, "", tools=WEATHER, stop='ima"') == Answer(
        ENDS["calls"][api], "Both.", "", CITIES[:1]
    )


def test_a_call_cut_by_a_stop_regex_is_never_sent(replay):
    answer = replay("qwen3", TWO_CALLS, "", "chat", True, WEATHER, extra={"stop_regex": "O[a-z]+"})
    assert answer == Answer("stop", "Both.")


def test_sglangs_own_field_for_a_budget(replay):
    def run(budget):
        return replay(
            "qwen3",
            "a b c</think>Hi",
            "<think>",
            "chat",
            False,
            extra={"custom_params": {"thinking_budget": budget}},
        )

    assert run(3).content == "Hi"
    with pytest.raises(openai.InternalServerError, match="the masks ban"):
        run(2)
    with pytest.raises(openai.BadRequestError, match="must be an integer"):
        run("3")


def test_reasoning_can_stay_in_the_content_of_a_plain_reply(replay):
    answer = replay("qwen3", "Hm.</think>Hi", "<think>", "chat", True, extra={"separate_reasoning": False})
    assert answer.content.startswith("Hm.") and not answer.reasoning


def test_anthropic_thinking_needs_no_reasoning_parser(front_end):
    clients, core, tokenizer = front_end("qwen3", ())
    core.script, core.size = [*tokenizer.encode("Hm</think>Hi"), tokenizer.eos_token_id], lambda: 1
    blocks = [{"type": "thinking", "thinking": "Earlier.", "signature": ""}, {"type": "text", "text": "Yes."}]
    turns = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": blocks}] * 2
    assert ask(clients, "messages", False, turns[:3], max_tokens=2000, budget=1024).reasoning == "Hm"
    assert "Earlier." in core.prompt
    del core.script[:-2]
    assert ask(clients, "messages", False, "Go.", extra={"thinking": {"type": "disabled"}}).content == "Hi"


def test_text_from_elsewhere_is_refused(front_end):
    (client, _), _, _ = front_end("qwen3", ())
    body = {"text": TWO_CALLS, "tools": WEATHER, "tool_call_parser": "constrained"}
    with pytest.raises(openai.BadRequestError, match="that this server rendered"):
        client.post(str(client.base_url).replace("v1/", "parse_function_call"), body=body, cast_to=object)
