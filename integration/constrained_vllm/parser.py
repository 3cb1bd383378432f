"""The front end's side: vLLM's Parser, over the grammar that masked the reply."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pydantic import BaseModel
from vllm.entrypoints.generate.base.protocol import (
    DeltaFunctionCall,
    DeltaMessage,
    DeltaToolCall,
    FunctionCall,
)
from vllm.exceptions import GenerationError
from vllm.parser.abstract_parser import Parser
from vllm.tool_parsers import ToolParser

from constrained import ParseError
from constrained.reply.writer import Delta
from constrained.serving.plan import Plan
from constrained.serving.stream import TokenStream
from constrained.serving.usage import ReasoningCount

from .seams import TESTED, plan_of


class Selected(ToolParser):
    """What --tool-call-parser names. vLLM keeps calls only if a parser has such a class, and never runs this one."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise RuntimeError(f"constrained couldn't hook into this version of vLLM; install vllm=={TESTED}")


class ConstrainedParser(Parser):
    """Requests without a plan go to `stock_cls`: vLLM's parser for --reasoning-parser, if there is one."""

    tool_parser_cls = Selected
    stock_cls: Any = None

    def __init__(self, tokenizer: Any, *args: Any, **kwargs: Any) -> None:
        self.model_tokenizer = tokenizer
        self._stock = self.stock_cls and self.stock_cls(tokenizer, *args, **kwargs)
        self._plan: Plan | None = None
        self._stream: TokenStream | None = None

    @property
    def reasoning_parser(self) -> Any:
        return self._stock and self._stock.reasoning_parser

    @property
    def tool_parser(self) -> None:
        return None

    def set_history_tool_call_count(self, count: int) -> None:
        pass

    def set_prompt_token_ids(self, prompt_token_ids: Sequence[int]) -> None:
        if self._stock:
            self._stock.set_prompt_token_ids(prompt_token_ids)

    def is_reasoning_end(self, input_ids: list[int]) -> bool:
        return not self._stock or bool(self._stock.is_reasoning_end(input_ids))

    def count_reasoning_tokens(self, token_ids: Sequence[int]) -> int:
        if self._plan:
            return ReasoningCount(self._plan).add(token_ids)
        return int(self._stock.count_reasoning_tokens(token_ids)) if self._stock else 0

    def _find_plan(self, request: Any) -> Plan | None:
        self._plan = plan_of(request)
        if self._plan is None and getattr(request, "tools", None) and request.tool_choice != "none":
            tools = [tool for tool in request.tools if tool.type == "function"]
            if tools:
                raise GenerationError(
                    "constrained parses only the replies to requests that this server rendered"
                )
        return self._plan

    def parse(
        self,
        model_output: str,
        request: Any,
        enable_auto_tools: bool = False,
        model_output_token_ids: Sequence[int] = (),
    ) -> Any:
        plan = self._find_plan(request)
        if plan is None:
            given = (model_output, request, enable_auto_tools, model_output_token_ids)
            return self._stock.parse(*given) if self._stock else (None, model_output, None)
        stream = plan.stream()
        try:
            stream.feed(model_output_token_ids, model_output, True)
        except ParseError as error:
            raise _failure(error) from None
        message = stream.message
        calls = [FunctionCall(id=call["id"], **call["function"]) for call in message["tool_calls"]]
        return message["reasoning"], message["content"], calls or None

    def parse_delta(
        self,
        delta_text: str,
        delta_token_ids: list[int],
        request: Any,
        prompt_token_ids: list[int] | None = None,
        *,
        finished: bool,
    ) -> Any:
        if self._stream is None:
            plan = self._find_plan(request)
            if plan is None:
                given = (delta_text, delta_token_ids, request, prompt_token_ids)
                return (
                    self._stock.parse_delta(*given, finished=finished)
                    if self._stock
                    else DeltaMessage(content=delta_text)
                )
            self._stream = plan.stream()
        try:
            deltas = self._stream.feed(delta_token_ids, delta_text, finished)
        except ParseError as error:
            raise _failure(error) from None
        if len(deltas) == 1 and (calls := deltas[0].get("tool_calls")):  # as for most tokens of a call
            calls[0]["function"] = _function(calls[0]["function"])
            calls[0] = _call(calls[0])
            return _message(deltas[0])
        return _merge(deltas, request.include_reasoning) if deltas else None


def _failure(error: ParseError) -> GenerationError:
    """Under the masks, only a relaxed keyword can fail."""
    return GenerationError(f"the model's reply is not valid: {error.reason}")


_set_fields, _set_given, _set_extra, _set_private = (
    vars(BaseModel)[name].__set__
    for name in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
)


def _maker(model: Any) -> Callable[[dict[str, Any]], Any]:
    """Makes a pydantic model as `model_construct` does, but faster. Validating costs more than parsing."""
    blank, new = model.model_construct(), object.__new__
    defaults, has_extra = vars(blank), blank.__pydantic_extra__ is not None

    def make(fields: dict[str, Any]) -> Any:
        made = new(model)
        _set_fields(made, defaults | fields)
        _set_given(made, {*fields})
        _set_extra(made, {} if has_extra else None)
        _set_private(made, None)
        return made

    return make


_message, _call, _function = map(_maker, (DeltaMessage, DeltaToolCall, DeltaFunctionCall))


def _merge(deltas: list[Delta], has_reasoning: bool) -> Any:
    fields: dict[str, Any] = {}
    for delta in deltas:
        [(field, value)] = delta.items()
        if field == "tool_calls":
            calls, [call] = fields.setdefault(field, []), value
            if calls and calls[-1].index == call["index"]:
                calls[-1].function.arguments += call["function"]["arguments"]
            else:
                calls.append(_call(call | {"function": _function(call["function"])}))
        elif field == "content" or has_reasoning:
            fields[field] = fields.get(field, "") + value
    if not fields:
        return None
    message = _message(fields)
    vars(message)["tool_calls"] = fields.get("tool_calls", [])  # a list of its own
    return message
