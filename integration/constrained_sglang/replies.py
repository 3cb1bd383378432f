"""The front end's side: the engine's output, read by the grammar that masked it, in the shapes of three APIs."""

from __future__ import annotations

import copy
import json
import re
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from fastapi import HTTPException
from sglang.srt.entrypoints.openai.chat_encoding_adapters import (
    OPENAI_CHAT_WIRE,
    select_new_output_ids,
    token_output_sse_chunks,
)
from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest, ResponsesRequest, ToolCall
from sglang.srt.function_call.core_types import ToolCallItem, ToolCallParseError
from sglang.srt.runtime_context import get_serving

from constrained import ParseError
from constrained.reply.writer import Delta
from constrained.serving.plan import Plan
from constrained.serving.usage import ReasoningCount

from . import NAME

OUTPUT = "constrained_output"  # its key in a request's notes, and in its sampling parameters
_CALL_ID = re.compile(r'"call_id": ?"(\w+)"')


def notes_of(request: Any) -> dict[str, Any]:
    """What the plugin keeps about a request."""
    return request.__pydantic_private__.setdefault(NAME, {})  # type: ignore[no-any-return]


async def generate(original: Any, manager: Any, obj: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
    """All output passes here, with its text and its ids, before a handler sees it."""
    params, output = getattr(obj, "sampling_params", None), None
    if isinstance(params, dict) and isinstance(params.get(OUTPUT), Output):
        output = params.pop(OUTPUT)
    async with aclosing(original(manager, obj, *args, **kwargs)) as results:
        async for result in results:
            if output:
                output.read(result, obj.stream and get_serving().incremental_streaming_output)
            yield result


def with_output(original: Any, handler: Any, *args: Any, **kwargs: Any) -> Any:
    """A handler has one output adapter for all requests. So one with a plan gets a copy of the handler."""
    given = (*args, *kwargs.values())
    request = next(value for value in given if isinstance(value, ChatCompletionRequest | ResponsesRequest))
    if output := notes_of(request).get(OUTPUT):
        handler = copy.copy(handler)
        handler._encoding_output = lambda: output
        output.wire = kwargs.get("wire", OPENAI_CHAT_WIRE)
    return original(handler, *args, **kwargs)


# SGLang's Responses API makes up an id for each call. These three put the parser's in its place.


def record_call(original: Any, request: Any, call_id: str, name: str) -> None:
    """SGLang comes here with each id that it has made, in the order of the calls."""
    if output := notes_of(request).get(OUTPUT):
        call_id = output.ids.setdefault(call_id, output.unclaimed_ids.popleft())
    original(request, call_id, name)


def build_response(original: Any, request: Any, *args: Any, output: list[Any], **kwargs: Any) -> Any:
    ids = getattr(notes_of(request).get(OUTPUT), "ids", {})
    for item in output:
        if getattr(item, "call_id", None) in ids:
            item.call_id = ids[item.call_id]
    return original(request, *args, output=output, **kwargs)


async def stream_responses(
    original: Any, handler: Any, request: Any, *args: Any, **kwargs: Any
) -> AsyncIterator[str]:
    ids = getattr(notes_of(request).get(OUTPUT), "ids", {})

    def renamed(found: re.Match[str]) -> str:
        return f'"call_id":{json.dumps(ids[found[1]])}' if found[1] in ids else found[0]

    async with aclosing(with_output(original, handler, request, *args, **kwargs)) as events:
        async for event in events:
            yield _CALL_ID.sub(renamed, event)


class _Choice:
    def __init__(self, plan: Plan) -> None:
        self.stream = plan.stream()
        self.deltas: list[Delta] = []  # not yet sent
        self._reasoning = ReasoningCount(plan)
        self._tokens = self._characters = 0  # read so far

    def read(self, chunk: dict[str, Any], is_incremental: bool) -> None:
        meta = chunk["meta_info"]
        end = meta.get("finish_reason") or {}
        if end.get("status_code"):  # The handler reports it.
            return
        tokens = select_new_output_ids(
            output_ids=chunk["output_ids"],
            num_consumed_tokens=self._tokens,
            completion_tokens=meta["completion_tokens"],
            finish_reason_type=end.get("type"),
            incremental=is_incremental,
        )
        text = chunk["text"] if is_incremental else chunk["text"][self._characters :]
        self._tokens += len(tokens)
        self._characters += len(text)
        meta["reasoning_tokens"] = self._reasoning.add(tokens)
        self.deltas += self.stream.feed(tokens, text, bool(end))


class Output:
    """One request's ChatEncodingOutputAdapter. Its methods only hand over what `read` has parsed."""

    def __init__(self, plan: Plan) -> None:
        self._choices = defaultdict[int, _Choice](lambda: _Choice(plan))
        self.error: ToolCallParseError | None = None
        self.wire: Any = OPENAI_CHAT_WIRE  # Some models have one that names a response otherwise.
        self.unclaimed_ids = deque[str]()  # of the calls that Responses has been given
        self.ids: dict[str, str] = {}  # by the ids that it has made for them

    def read(self, result: Any, is_incremental: bool) -> None:
        try:
            for index, chunk in (
                enumerate(result) if type(result) is list else [(result.get("index", 0), result)]
            ):
                self._choices[index].read(chunk, is_incremental)
        except ParseError as error:  # Under the masks, only a relaxed keyword can fail.
            reason = f"the model's reply is not valid: {error.reason}"
            self.error = ToolCallParseError(reason, error_type="malformed_tool_call")

    def _next_message(self) -> dict[str, Any]:
        if self.error:
            raise self.error
        return self._choices.pop(min(self._choices)).stream.message

    def _take_deltas(self, index: int) -> list[Delta]:
        if self.error:
            raise self.error
        choice = self._choices[index]
        deltas, choice.deltas = choice.deltas, []
        return deltas

    def parse_chat_response(self, *, finish_reason: dict[str, Any], **_: Any) -> Any:
        if self.error:  # Here SGLang would take a ValueError for the client's fault.
            raise HTTPException(500, str(self.error))
        message = self._next_message()
        calls = [ToolCall(index=index, **call) for index, call in enumerate(message["tool_calls"])]
        if calls and finish_reason["type"] == "stop":
            finish_reason = finish_reason | {"type": "tool_calls", "matched": None}
        return message["reasoning"], message["content"], calls or None, finish_reason

    def stream_chat_chunks(
        self,
        *,
        content: dict[str, Any],
        index: int,
        request: Any,
        created: int,
        has_tool_calls: dict[int, bool],
        choice_logprobs: Any,
        usage: Any,
        **_: Any,
    ) -> list[str]:
        chunks: list[str] = []
        for delta in self._take_deltas(index) or [{}]:
            chunks += token_output_sse_chunks(
                chunk_id=self.wire.response_id(content["meta_info"]["id"]),
                created=created,
                model=request.model,
                index=index,
                usage=usage,
                logprobs=None if chunks else choice_logprobs,
                reasoning=delta.get("reasoning", ""),
                content=delta.get("content", ""),
                tool_calls=[ToolCall(**call) for call in delta.get("tool_calls", ())],
            )
            has_tool_calls[index] = has_tool_calls.get(index) or "tool_calls" in delta
        return chunks

    def parse_responses_output(self, **_: Any) -> Any:
        message = self._next_message()
        calls = [self._item(call | {"index": index}) for index, call in enumerate(message["tool_calls"])]
        return message["reasoning"], message["content"], calls

    def new_responses_stream(self, **_: Any) -> Output:
        return self

    def step_segments(self, chunk: Any, finish_reason: Any) -> list[tuple[str, Any]]:
        parts = [part for delta in self._take_deltas(0) for part in delta.items()]
        return [
            ("tool_call", self._item(value[0])) if kind == "tool_calls" else (kind, value)
            for kind, value in parts
        ]

    def _item(self, call: dict[str, Any]) -> Any:
        if "id" in call:
            self.unclaimed_ids.append(call["id"])
        function = call["function"]
        return ToolCallItem(
            tool_index=call["index"], name=function.get("name"), parameters=function["arguments"]
        )
