"""Every format through a server's serving layer, and the models that a server has a path of its own for."""

import json
import re
from functools import partial
from random import Random

import openai
import pytest

from constrained.grammar.format import builtin_formats
from constrained.serving.turns import described
from constrained.tokens.native import unwrapped
from constrained.tokens.vocabulary import Vocabulary

from .. import makers, replies
from ..support import GRANITE, tool
from . import SERVER, models
from .clients import ENDS, Answer, ask

TOOLS = [tool("weather", city="string", days="integer"), tool("clock", city="string")]
CALLS = [("weather", {"city": "Oslo", "days": 3}), ("clock", {"city": "城市"})]
APIS = ("chat", "responses", "messages")
WAYS = [(api, stream) for api in APIS for stream in (False, True)]
REFUSED = (openai.APIError, AssertionError)


class Served:
    def __init__(self, front_end, format, folder, *flags):
        self.clients, self.core, tokenizer = front_end(format, flags, folder)
        self._encode = partial(Vocabulary(unwrapped(tokenizer), None).encode, b"")
        self.core.size = partial(Random(0).randint, 1, 6)

    def write(self, text):
        """The model goes on after `text`, unless the server stops it."""
        self.core.script = self._encode(f"{text} and so on".encode())

    def ask(self, text, api, stream, messages="Go.", tools=TOOLS, **options):
        self.write(text)
        return ask(self.clients, api, stream, messages, tools, max_tokens=2000, **options)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return models.write(tmp_path_factory.mktemp("plain"))


def turn(format):
    """A reply with all that the family can write, and its parts."""
    family = replies.FAMILIES[format]
    calls, content, reasoning = (
        CALLS[: family.most_calls],
        family.preamble and "So.",
        family.thought and "Hm.",
    )
    text = replies.reply(format, calls, content, reasoning) + models.STOPS[format]
    return text, (content or "", reasoning or "", calls)


def history(api, ids):
    """A question, a turn with reasoning and both calls, and their results in the other order."""
    calls = [(id, name, arguments) for id, (name, arguments) in zip(ids, CALLS, strict=True)]
    results, question = [(ids[1], "Noon"), (ids[0], "Rain")], {"role": "user", "content": "Go."}
    if api == "chat":
        made = [
            {"type": "function", "id": id, "function": {"name": name, "arguments": json.dumps(arguments)}}
            for id, name, arguments in calls
        ]
        return [
            question,
            {"role": "assistant", "content": None, "reasoning_content": "Hm.", "tool_calls": made},
            *({"role": "tool", "tool_call_id": id, "content": text} for id, text in results),
        ]
    if api == "responses":
        thought = [{"type": "reasoning_text", "text": "Hm."}]
        return [
            question,
            {"type": "reasoning", "id": "rs_1", "summary": [], "content": thought},
            *(
                {"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(arguments)}
                for id, name, arguments in calls
            ),
            *({"type": "function_call_output", "call_id": id, "output": text} for id, text in results),
        ]
    made = [{"type": "tool_use", "id": id, "name": name, "input": arguments} for id, name, arguments in calls]
    return [
        question,
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm.", "signature": ""}, *made]},
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": i, "content": t} for i, t in results],
        },
    ]


OWN_IDS = {
    "kimi_k2": r"functions\.weather:0 functions\.clock:1",
    "mistral": "abcDE0000 abcDE0001",
    "mistral_args": "[a-zA-Z0-9]{9} [a-zA-Z0-9]{9}",  # The reply has none.
    "cohere": "0 1",
}
ON_EVERY_API = ("glm47", "gemma4", "pythonic", *OWN_IDS)


@pytest.mark.parametrize("format", builtin_formats())
def test_a_format_is_masked_parsed_and_ended_by_its_own_stop_token(front_end, plain, format):
    served, (text, parts) = Served(front_end, format, plain), turn(format)
    for api, stream in WAYS if format in ON_EVERY_API else WAYS[:2]:
        answer = served.ask(text, api, stream)
        assert answer == Answer(ENDS["calls"][api], *parts), (api, stream)
        assert re.fullmatch(OWN_IDS.get(format, r"[\w -]+"), " ".join(answer.ids)), (api, stream)
    with pytest.raises(REFUSED):
        served.ask(text.replace("days", "daze"), "chat", False, choice="required")


@pytest.mark.parametrize("stream", [False, True])
def test_a_stored_response_keeps_its_ids(front_end, plain, monkeypatch, stream):
    monkeypatch.setenv("VLLM_ENABLE_RESPONSES_API_STORE", "1")
    flags = ("--enable-response-store",) if SERVER == "sglang" else ("--seed", "1")
    served = Served(front_end, "cohere", plain, *flags)
    served.write(turn("cohere")[0])
    responses, tools = served.clients[0].responses, [{"type": "function", **t["function"]} for t in TOOLS]
    made = responses.create(
        model=GRANITE, input="Go.", tools=tools, stream=stream, store=True, max_output_tokens=999
    )
    events = list(made) if stream else []
    stored = responses.retrieve(events[-1].response.id if stream else made.id)
    added = [event.item for event in events if event.type == "response.output_item.added"]
    for items in [stored.output, added][: 1 + stream]:
        assert [item.call_id for item in items if item.type == "function_call"] == ["0", "1"]


def test_the_format_is_detected_from_the_template_that_is_given(front_end, plain):
    served, (text, parts) = (
        Served(front_end, "auto", plain, "--chat-template", str(models.CHANNELS)),
        turn("harmony"),
    )
    assert served.ask(text, "chat", False, tools=described(TOOLS)) == Answer("tool_calls", *parts)


class TestGptOss:
    ANSWER = replies.reply("harmony", (), "Hello.", "Hm.") + "<|return|>"

    @pytest.fixture(scope="class")
    def folder(self, tmp_path_factory):
        config = {"architecture": "GptOssForCausalLM", "model_type": "gpt_oss"}
        return models.write(tmp_path_factory.mktemp("gpt-oss"), models.CHANNELS.read_text(), **config)

    @pytest.fixture
    def served(self, front_end, folder):
        return Served(front_end, "auto", folder)

    @pytest.mark.parametrize(("api", "stream"), WAYS)
    def test_calls_and_answers(self, served, api, stream):
        text, parts = turn("harmony")
        for choice in "auto", "required", "weather":
            text = text if choice == "auto" else replies.reply("harmony", CALLS[:1], None, "Hm.") + "<|call|>"
            answer = served.ask(text, api, stream, choice=choice)
            assert (answer.reasoning, answer.calls) == parts[1:]
        answer = served.ask(self.ANSWER, api, stream, tools=())
        assert (answer.content, answer.reasoning) == ("Hello.", "Hm.")
        text = replies.reply("harmony", (), "[1]", "Hm.") + "<|return|>"
        assert served.ask(text, api, stream, tools=(), schema={"type": "array"}).content == "[1]"

    @pytest.mark.parametrize("api", APIS[:2])
    def test_the_masks_hold(self, served, api):
        with pytest.raises(REFUSED):
            served.ask(self.ANSWER, api, False, choice="required")

    @pytest.mark.parametrize("api", APIS)
    def test_the_prompt_has_the_whole_conversation(self, served, api):
        messages, brief = history(api, ["call_a", "call_b"]), "Be brief."
        system, developer = {"role": "system", "content": brief}, {"role": "developer", "content": "Be kind."}
        messages, extra = {
            "chat": ([system, developer, *messages], {"reasoning_effort": "high"}),
            "responses": ([developer, *messages], {"instructions": brief, "reasoning": {"effort": "high"}}),
            "messages": (messages, {"system": f"{brief}\n\nBe kind.", "output_config": {"effort": "high"}}),
        }[api]
        assert served.ask(self.ANSWER, api, False, messages, extra=extra).content == "Hello."
        prompt = served.core.prompt.replace("Developer instructions:\n", "")  # SGLang's label
        assert prompt.split("<|start|>")[1:] == [
            "system<|message|>Reasoning: high<|end|>",
            "developer<|message|>Be brief.\n\nBe kind.<|end|>",
            "developer<|message|>// type weather<|end|>",
            "developer<|message|>// type clock<|end|>",
            "user<|message|>Go.<|end|>",
            "assistant<|channel|>analysis<|message|>Hm.<|end|>",
            'assistant to=functions.weather<|channel|>commentary json<|message|>{"city": "Oslo", "days": 3}<|call|>',
            "functions.weather to=assistant<|channel|>commentary<|message|>Rain<|end|>",
            'assistant to=functions.clock<|channel|>commentary json<|message|>{"city": "城市"}<|call|>',
            "functions.clock to=assistant<|channel|>commentary<|message|>Noon<|end|>",
            "assistant",
        ]

    @pytest.mark.skipif(SERVER != "vllm", reason="a check of vLLM's")
    def test_it_cannot_be_told_not_to_reason(self, served):
        with pytest.raises(openai.BadRequestError, match="Harmony"):
            served.ask(self.ANSWER, "chat", False, extra={"reasoning_effort": "none"})


@pytest.mark.parametrize(("version", "format"), [("v3", "mistral"), ("v13", "mistral_args")])
def test_mistrals_own_tokenizer(front_end, tmp_path, version, format):
    size = len(makers.write_tekken(tmp_path, version))
    folder = models.write_config(tmp_path, size, "MistralForCausalLM", "mistral")
    flags = ("--tokenizer-mode", "mistral") if SERVER == "vllm" else ()
    served, (text, parts) = Served(front_end, "auto", folder, *flags), turn(format)
    for api, stream in WAYS:
        answer = served.ask(text, api, stream)
        assert answer == Answer(ENDS["calls"][api], *parts), (api, stream)
        assert re.fullmatch(OWN_IDS[format], " ".join(answer.ids)), (api, stream)
        messages = without_reasoning(history(api, answer.ids))
        assert served.ask("Wet.</s>", api, stream, messages).content == "Wet."
        assert all(word in served.core.prompt for word in ("[AVAILABLE_TOOLS]", "[TOOL_CALLS]", "Rain"))
        assert version == "v13" or all(id in served.core.prompt for id in answer.ids)
        assert served.ask(text, api, stream, stop="城").calls == CALLS[:1], (api, stream)
    assert served.ask(text, "messages", False, budget=1024).calls == CALLS


@pytest.mark.skipif(SERVER != "sglang", reason="a switch of SGLang's")
def test_anthropic_thinking_sets_the_effort_of_a_mistral_tokenizer(front_end, tmp_path):
    size = len(makers.write_tekken(tmp_path, "v15"))
    tekken = json.loads((tmp_path / "tekken.json").read_text())
    effort = {"type": "enum", "accepts_none": True, "default": "none", "values": ["none", "high"]}
    for rank, text in (36, "[MODEL_SETTINGS]"), (37, "[/MODEL_SETTINGS]"):
        tekken["special_tokens"][rank]["token_str"] = text
    tekken["model_settings_builder"] = {"reasoning_effort": effort}
    (tmp_path / "tekken.json").write_text(json.dumps(tekken))
    served = Served(front_end, "auto", models.write_config(tmp_path, size, "MistralForCausalLM", "mistral"))
    assert served.ask(turn("mistral_args")[0], "messages", False, budget=1024).reasoning == "Hm."
    assert '"reasoning_effort": "high"' in served.core.prompt


def without_reasoning(value):
    """Older tokenizers refuse it."""
    if isinstance(value, list):
        return [
            without_reasoning(item) for item in value if item.get("type") not in ("reasoning", "thinking")
        ]
    if isinstance(value, dict):
        return {key: without_reasoning(item) for key, item in value.items() if key != "reasoning_content"}
    return value


# SGLang's encoder for V4 is a package that the rig lacks.
@pytest.mark.parametrize("format", ["deepseek_v32", "deepseek_v4"][: 1 + (SERVER == "vllm")])
def test_a_model_that_the_server_renders_with_an_encoder(front_end, tmp_path, format):
    if SERVER == "vllm":
        folder, flags = models.write(tmp_path, None), ("--tokenizer-mode", format)
    else:
        folder, flags = models.write_latent(tmp_path, "DeepseekV32ForCausalLM"), ()
    served, (text, parts) = Served(front_end, "auto", folder, *flags), turn(format)
    for api, stream in WAYS[:4]:
        think = {"chat_template_kwargs": {"thinking": True}}
        answer = served.ask(text.removeprefix("<think>"), api, stream, extra=think)
        assert answer == Answer(ENDS["calls"][api], *parts) and served.core.prompt.endswith("<think>")
    off = {"chat_template_kwargs": {"thinking": False}}
    answer = served.ask(text.partition("</think>")[2], "chat", False, extra=off)
    assert answer == Answer("tool_calls", "So.", "", CALLS)


@pytest.mark.skipif(SERVER != "sglang", reason="vLLM's renderer for it needs the model's own code")
def test_kimi_k3s_encoder(front_end, tmp_path):
    opener = replies.opener("kimi_k3")
    folder = models.write(tmp_path, models.PLAIN + opener, architecture="KimiK3ForCausalLM")
    served, (text, parts) = Served(front_end, "auto", folder), turn("kimi_k3")
    for api, stream in WAYS:
        assert served.ask(text.removeprefix(opener), api, stream) == Answer(ENDS["calls"][api], *parts)
    chunks = served.clients[0].chat.completions.create(
        model=GRANITE, messages=[{"role": "user", "content": "Go."}], tools=TOOLS, stream=True, max_tokens=999
    )
    assert len({chunk.id for chunk in chunks}) == 1
