"""The real server, with Granite and grammar drafts. All tests here share it."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import product

import anthropic
import openai
import pytest

from constrained.serving.payload import Payload

from ..support import GRANITE, tool
from . import SERVER, of_server
from .clients import ENDS, Answer, ask, chat_choices, connect, every_way
from .launch import LOGS

server = of_server("server")
constraint = server.constraint

TOOLS = [tool("get_weather", city="string"), tool("get_time", zone={"enum": ["UTC", "CET"]})]
OSLO, BOTH = "What is the weather in Oslo?", "What is the weather in Oslo and in Lima?"
CALLS = [("get_weather", {"city": "Oslo"}), ("get_weather", {"city": "Lima"})]
SCHEMA = {
    "type": "object",
    "properties": {"n": {"type": "integer"}},
    "required": ["n"],
    "additionalProperties": False,
}
SUM = "What is 2 + 3? Answer in JSON."
APIS = ["chat", "responses", "messages"]


@pytest.fixture(scope="module")
def url():
    with server.serve(*server.OURS, *server.GRAMMAR_DRAFTS) as url:
        yield url


@pytest.fixture(scope="module")
def clients(url):
    return connect(url)


def at_once(*jobs):
    """The rig runs eight requests in little more than the time of one."""
    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(lambda job: job(), jobs))


def every_answer(clients, *given, **options):
    ways = every_way.args[1]
    answers = at_once(*(lambda way=way: ask(clients, *way, *given, **options) for way in ways))
    return [(api, answer) for (api, _), answer in zip(ways, answers, strict=True)]


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_two_calls(url, clients, choice):
    saved = server.tokens(url) - server.steps(url)
    for api, answer in every_answer(clients, BOTH, TOOLS, choice):
        assert answer == Answer(ENDS["calls"][api], calls=CALLS) and len(set(answer.ids)) == 2
    assert server.tokens(url) - server.steps(url) > saved + 6 * 20


def test_one_call_at_most(clients):
    assert all(answer.calls == CALLS[:1] for _, answer in every_answer(clients, BOTH, TOOLS, parallel=False))


def check_four_cities(clients):
    """Stock servers lose calls on this request."""
    question, cities = "What is the weather in Oslo, Lima, Pune and Kobe?", ["Oslo", "Lima", "Pune", "Kobe"]
    ways = list(product((False, True), ("auto", "required"), (True, False)))
    answers = at_once(
        *(lambda w=w: ask(clients, "chat", w[0], question, TOOLS[:1], w[1], parallel=w[2]) for w in ways)
    )
    for (_, _, parallel), answer in zip(ways, answers, strict=True):
        calls = [("get_weather", {"city": city}) for city in cities[: 4 if parallel else 1]]
        assert answer == Answer("tool_calls", calls=calls) and len(set(answer.ids)) == len(calls)


def test_four_cities(clients):
    check_four_cities(clients)


def check_min_tokens(clients):
    def too_long(temperature):
        options = {"min_tokens": 20, "temperature": temperature, "top_p": 0.9}
        with suppress(openai.InternalServerError):
            assert complete(clients, "json", '{"const": true}', **options) == "true"

    *_, answer = at_once(
        lambda: too_long(0), lambda: too_long(1), lambda: ask(clients, "chat", True, BOTH, TOOLS)
    )
    assert answer.calls == CALLS


def test_options_that_ban_all_that_the_grammar_allows_harm_no_other_request(clients):
    check_min_tokens(clients)


def test_a_stop_token_of_the_request_never_cuts_a_call(clients, granite_tokenizer):
    extra = {"stop_token_ids": [granite_tokenizer.encode("Oslo")[-1]]}
    answer = ask(clients, "chat", True, OSLO, TOOLS, "required", parallel=False, extra=extra)
    assert answer.end == "tool_calls" and answer.calls != CALLS[:1]


def test_a_named_tool(clients):
    for _, answer in every_answer(clients, OSLO, TOOLS, "get_time"):
        assert [name for name, _ in answer.calls] == ["get_time"] and not answer.content


def test_no_tool(clients):
    for _, answer in every_answer(clients, OSLO, TOOLS, "none", max_tokens=10):
        assert answer.content and not answer.calls and "<tool_call>" not in answer.content


def test_a_response_format_alone(clients):
    assert all(
        json.loads(answer.content) == {"n": 5} for _, answer in every_answer(clients, SUM, schema=SCHEMA)
    )


def test_a_response_format_beside_tools(clients):
    for _, answer in every_answer(clients, OSLO, TOOLS, schema=SCHEMA):
        assert answer.calls == CALLS[:1] and not answer.content
    answer = ask(clients, "chat", True, SUM, TOOLS, "none", schema=SCHEMA)
    assert list(json.loads(answer.content)) == ["n"]


def test_several_choices(clients):
    options = {
        "tools": TOOLS,
        "tool_choice": "required",
        "parallel_tool_calls": False,
        "n": 3,
        "seed": 1,
        "max_tokens": 60,
    }
    messages = [{"role": "user", "content": OSLO}]
    for answers in at_once(
        *(lambda s=s: chat_choices(clients[0], s, messages, **options) for s in (False, True))
    ):
        assert [(answer.end, len(answer.calls)) for answer in answers] == [("tool_calls", 1)] * 3
        assert len({answer.ids[0] for answer in answers}) == 3


def test_prefilled_answers(clients):
    def continued(stream, question, start, *tools, **options):
        messages = [{"role": "user", "content": question}, {"role": "assistant", "content": start}]
        extra = {"continue_final_message": True, "add_generation_prompt": False}
        return lambda: ask(clients, "chat", stream, messages, *tools, extra=extra, **options)

    for stream in False, True:
        answer, call, required = at_once(
            continued(stream, SUM, '{"n":', schema=SCHEMA),
            continued(stream, OSLO, '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Os', TOOLS),
            continued(stream, OSLO, "Let me look.", TOOLS, "required"),
        )
        assert list(json.loads('{"n":' + answer.content)) == ["n"]
        assert call == Answer("tool_calls", calls=CALLS[:1])
        assert required.calls == CALLS[:1] and "Let me look" not in required.content


def test_a_tool_loop(clients):
    def loop(api):
        first = ask(clients, api, True, OSLO, TOOLS)
        [(name, arguments)], [id], result = first.calls, first.ids, '{"celsius": 17}'
        function = {"name": name, "arguments": json.dumps(arguments)}
        turns = {
            "chat": [
                {"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function}]},
                {"role": "tool", "tool_call_id": id, "content": result},
            ],
            "responses": [
                {"type": "function_call", "call_id": id, **function},
                {"type": "function_call_output", "call_id": id, "output": result},
            ],
            "messages": [
                {
                    "role": "assistant",
                    "content": [{"type": "tool_use", "id": id, "name": name, "input": arguments}],
                },
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": result}]},
            ],
        }
        return ask(
            clients, api, False, [{"role": "user", "content": OSLO}, *turns[api]], TOOLS, max_tokens=20
        )

    for answer in at_once(*(lambda api=api: loop(api) for api in APIS)):
        assert "17" in answer.content and not answer.calls


def test_cut_calls(clients):
    for api, answer in every_answer(clients, OSLO, TOOLS, max_tokens=16):
        assert answer == Answer(ENDS["length"][api])
    for api, answer in every_answer(clients, OSLO, TOOLS, stop="slo"):
        assert answer == Answer(ENDS["stop string"][api])


def complete(clients, kind, value, **extra):
    options = {"model": GRANITE, "prompt": SUM, "max_tokens": 25, "temperature": 0}
    return (
        clients[0].completions.create(**options, extra_body=constraint(kind, value) | extra).choices[0].text
    )


def test_requests_of_every_kind_in_one_batch(clients):
    def own(**extra):
        return lambda: ask(clients, "chat", True, "Is snow white?", max_tokens=12, extra=extra).content

    tag = {"type": "structural_tag", "format": {"type": "const_string", "value": "It is."}}
    plain, regex, ebnf, choice, tagged, called, bare = at_once(
        own(),
        own(**constraint("regex", r"\d{3}-[a-c]")),
        own(**constraint("grammar", 'root ::= "aye" | "nay"')),
        own(**constraint("choice", ["si", "no"]) if SERVER == "vllm" else constraint("regex", "si|no")),
        own(response_format=tag),
        lambda: ask(clients, "responses", True, BOTH, TOOLS),
        lambda: complete(clients, "json", json.dumps(SCHEMA)),
    )
    assert len(plain.split()) > 3 and re.fullmatch(r"\d{3}-[a-c]", regex) and ebnf in ("aye", "nay")
    assert (choice in ("si", "no"), tagged, called.calls) == (True, "It is.", CALLS)
    assert list(json.loads(bare)) == ["n"]


@every_way
def test_a_bad_schema_is_a_400_before_the_stream(clients, api, stream):
    bad = [tool("broken", size={"type": "integer", "minimum": "x"})]
    with pytest.raises(
        (openai.BadRequestError, anthropic.BadRequestError), match=r"'broken'.*/properties/size"
    ):
        ask(clients, api, stream, OSLO, bad)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (constraint("regex", "a"), "no room for tool calls"),
        *[({"use_beam_search": True}, "beam search")] * (SERVER == "vllm"),  # SGLang's chat has none.
    ],
)
def test_what_would_run_unconstrained_is_refused(clients, extra, message):
    with pytest.raises(openai.BadRequestError, match=message):
        ask(clients, "chat", False, OSLO, TOOLS, extra=extra)


def test_forged_payloads_fail_alone(clients):
    good = Payload(TOOLS, "get_time").encode()
    mark = good.partition("{")[0]
    forged = [
        mark + "{",
        mark + "[" * 100_000,
        mark + '{"format": "/etc/hostname"}',
        mark + '{"prefix": 7}',
        Payload(tools=7).encode(),
        Payload(TOOLS, prefix="<tool_call>nonsense").encode(),
    ]

    def refusal(text):
        with pytest.raises(openai.BadRequestError):
            complete(clients, "grammar", text)

    *_, answer, text = at_once(
        *(lambda text=text: refusal(text) for text in forged),
        lambda: ask(clients, "chat", True, OSLO, TOOLS),
        lambda: complete(clients, "grammar", good),
    )
    assert answer.calls == CALLS[:1] and text.lstrip().startswith("<tool_call>")


def test_an_abort_frees_the_engine(url, clients):
    options = {"tools": TOOLS, "max_tokens": 3000, "stream": True, "extra_body": {"ignore_eos": True}}
    with clients[0].chat.completions.create(
        model=GRANITE, messages=[{"role": "user", "content": BOTH}], **options
    ) as chunks:
        assert next(chunk for chunk in chunks if chunk.choices[0].delta.tool_calls)
    assert ask(clients, "chat", False, OSLO, TOOLS).calls == CALLS[:1]
    assert any(server.running(url) == 0 or time.sleep(1) for _ in range(30))


def test_tokens_after_an_ignored_stop_and_a_budget_that_the_model_has_no_use_for(clients):
    ignoring, thinking = at_once(
        lambda: ask(clients, "chat", False, OSLO, TOOLS, max_tokens=26, extra={"ignore_eos": True}),
        lambda: ask(clients, "messages", True, OSLO, TOOLS, max_tokens=2000, budget=1024),
    )
    assert (ignoring, thinking.calls) == (Answer("length", calls=CALLS[:1]), CALLS[:1])


def test_the_engine_logs_its_counters(url, clients):
    ask(clients, "chat", False, OSLO, TOOLS)
    [line, *_] = re.findall(r"constrained counters: (\{.*\})", LOGS[url].read_text(errors="replace"))
    assert json.loads(line)["grammars"]["entries"] > 0
