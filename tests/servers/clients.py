"""One request through each API's official client, streamed or not, with the answer in one shape."""

import json
from dataclasses import dataclass, field

import anthropic
import openai
import pytest

from ..support import GRANITE, add_up
from . import of_server

every_way = pytest.mark.parametrize(
    ("api", "stream"),
    [(api, stream) for api in ("chat", "responses", "messages") for stream in (False, True)],
)


@dataclass
class Answer:
    """`calls` are those that the API gives as finished. `end` is its finish reason, status or stop reason."""

    end: str
    content: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)
    ids: list = field(default_factory=list, compare=False)

    def add_call(self, id, name, arguments):
        self.ids.append(id)
        self.calls.append((name, arguments))


ENDS = {
    "calls": {"chat": "tool_calls", "responses": "completed", "messages": "tool_use"},
    "length": {"chat": "length", "responses": "incomplete", "messages": "max_tokens"},
    "stop string": {
        "chat": "stop",
        "responses": "completed",
        "messages": of_server("server").STOP_STRING_REASON,
    },
}


def _in_our_words(message):
    return message | {"reasoning": message.get("reasoning") or message.get("reasoning_content")}


def chat_choices(client, stream, messages, **options):
    made = client.chat.completions.create(model=GRANITE, messages=messages, stream=stream, **options)
    if stream:
        deltas, ends = {}, {}
        for choice in (choice for chunk in made for choice in chunk.choices):
            delta = _in_our_words(choice.delta.model_dump(exclude_none=True))
            parts = [{name: delta[name]} for name in ("reasoning", "content") if delta.get(name)]
            deltas.setdefault(choice.index, []).extend(
                parts + [{"tool_calls": [c]} for c in delta.get("tool_calls", ())]
            )
            ends[choice.index] = choice.finish_reason
        found = [(add_up(deltas[index]), ends[index]) for index in sorted(deltas)]
    else:
        found = [
            (_in_our_words(choice.message.model_dump()), choice.finish_reason) for choice in made.choices
        ]
    answers = []
    for message, end in found:
        answers.append(answer := Answer(end, message["content"] or "", message.get("reasoning") or ""))
        calls = message["tool_calls"] or []
        assert all(call.get("index", index) == index for index, call in enumerate(calls))
        for call in calls[:-1] if stream and end == "length" else calls:
            answer.add_call(call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]))
    return answers


def ask(
    clients,
    api,
    stream,
    text,
    tools=(),
    choice="auto",
    max_tokens=120,
    stop=None,
    parallel=True,
    schema=None,
    budget=None,
    extra=None,
):
    """Greedy. `choice` is auto, required, none or a name."""
    messages = [{"role": "user", "content": text}] if isinstance(text, str) else text
    functions, is_named = [tool["function"] for tool in tools], choice not in ("auto", "required", "none")
    options, extra = {}, dict(extra or {})
    if api == "messages":
        if tools:
            options["tools"] = [{"name": f["name"], "input_schema": f["parameters"]} for f in functions]
            kind = (
                {"type": "tool", "name": choice} if is_named else {"type": choice.replace("required", "any")}
            )
            options["tool_choice"] = kind | ({} if parallel else {"disable_parallel_tool_use": True})
        options |= {"stop_sequences": [stop]} if stop else {}
        options |= {"output_config": {"format": {"type": "json_schema", "schema": schema}}} if schema else {}
        options |= {"thinking": {"type": "enabled", "budget_tokens": budget}} if budget is not None else {}
        return _messages(
            clients[1],
            stream,
            messages=messages,
            max_tokens=max_tokens,
            extra_body={"temperature": 0, **extra},
            **options,
        )
    extra |= {"stop": [stop]} if stop else {}
    extra |= {"thinking_token_budget": budget} if budget is not None else {}
    options = {"temperature": 0, "extra_body": extra, "parallel_tool_calls": parallel}
    if api == "chat":
        if tools:
            named = {"type": "function", "function": {"name": choice}}
            options |= {"tools": tools, "tool_choice": named if is_named else choice}
        if schema:
            options["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "it", "schema": schema},
            }
        [answer] = chat_choices(clients[0], stream, messages, max_tokens=max_tokens, **options)
        return answer
    if tools:
        options["tools"] = [{"type": "function", **function} for function in functions]
        options["tool_choice"] = {"type": "function", "name": choice} if is_named else choice
    options |= {"text": {"format": {"type": "json_schema", "name": "it", "schema": schema}}} if schema else {}
    return _responses(clients[0], stream, input=messages, max_output_tokens=max_tokens, **options)


def _responses(client, stream, **options):
    response = client.responses.create(model=GRANITE, stream=stream, **options)
    if stream:
        events = list(response)
        assert events[-1].type != "error", events[-1].message
        response = events[-1].response
        assert response.status != "failed", response.error.message
        items = [event.item for event in events if event.type == "response.output_item.done"]
        for item in items:
            if item.type == "function_call" and item.status == "completed":
                own = [
                    e
                    for e in events
                    if e.type == "response.function_call_arguments.delta" and e.item_id == item.id
                ]
                assert "".join(event.delta for event in own) == item.arguments
    answer = Answer(response.status)
    for item in items if stream else response.output:
        if item.type == "function_call":
            if item.status == "completed":
                answer.add_call(item.call_id, item.name, json.loads(item.arguments))
        elif item.type == "reasoning":
            answer.reasoning += "".join(part.text for part in item.content)
        else:
            answer.content += "".join(part.text for part in item.content)
    return answer


def _messages(client, stream, **options):
    if stream:
        with client.messages.stream(model=GRANITE, **options) as events:
            message = events.get_final_message()
    else:
        message = client.messages.create(model=GRANITE, **options)
    answer = Answer(message.stop_reason)
    for block in message.content:
        if block.type == "tool_use":
            if not (stream and message.stop_reason == "max_tokens" and block is message.content[-1]):
                answer.add_call(block.id, block.name, block.input)
        elif block.type == "thinking":
            answer.reasoning += block.thinking
        else:
            answer.content += block.text
    return answer


def connect(url, timeout=600):
    options = {"api_key": "none", "max_retries": 0, "timeout": timeout}
    return openai.OpenAI(base_url=f"{url}/v1", **options), anthropic.Anthropic(base_url=url, **options)
