"""Every name of vLLM's that the plugin wraps, and every private one that it touches.

`install` wraps what it takes to be selected. The rest waits until the plugin is. A name that has
moved stops a server that selects the plugin, and no other.
"""

from __future__ import annotations

import asyncio
import copy
from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import cache
from typing import Any, Literal, get_args

from constrained.serving import seams
from constrained.serving.seams import wrap
from constrained.serving.turns import described, single_calls

from . import NAME
from .config import check_config, check_flags, host, is_selected, noting_template

TESTED = "0.36.0"

# Each name, with the parameters or fields that are used.
_ARGS = "vllm.engine.arg_utils:EngineArgs"
_MANAGER = "vllm.v1.structured_output:StructuredOutputManager"
_RENDERER = "vllm.renderers.online_renderer:OnlineRenderer"
_RESPONSES = "vllm.entrypoints.openai.responses.serving:OpenAIServingResponses"
_NEEDED = {
    f"{_ARGS}.from_cli_args": "args",
    f"{_ARGS}.create_engine_config": "self",
    "vllm.config:StructuredOutputsConfig": "backend",
    "vllm.sampling_params:SamplingParams._validate_structured_outputs": "structured_outputs_config",
    "vllm.sampling_params:StructuredOutputsParams": "_backend _backend_was_auto",
    "vllm.v1.engine.async_llm:AsyncLLM.add_request": "params",
    f"{_MANAGER}.__init__": "vllm_config",
    f"{_MANAGER}.grammar_init": "request",
    f"{_MANAGER}.grammar_bitmask": "requests structured_output_request_ids scheduled_spec_decode_tokens",
    "vllm.v1.structured_output.request:StructuredOutputRequest": "grammar reasoning_ended",
    "vllm.v1.worker.gpu.spec_decode.speculator_config:register_speculative_method": "name config_cls",
    "vllm.parser.parser_manager:ParserManager.get_parser": "tool_parser_name is_harmony",
    f"{_RENDERER}.__init__": "self",  # and its attribute use_harmony
    f"{_RENDERER}.preprocess_chat": "request messages tool_dicts parser",
    f"{_RENDERER}.effective_chat_template_kwargs": "request",
    "vllm.entrypoints.openai.parser.harmony_utils:get_system_message": "reasoning_effort",
    "vllm.renderers.chat_utils:load_chat_template": "chat_template",
    "vllm.entrypoints.openai.responses.protocol:ResponsesRequest": "_parser_structured_outputs",
    "vllm.entrypoints.openai.responses.serving:split_delta": "delta",
    f"{_RESPONSES}.__init__": "self",  # and its attribute use_harmony
    f"{_RESPONSES}.responses_stream_generator": "self",
    "vllm.entrypoints.llm:LLM._preprocess_chat": "conversations tools continue_final_message",
}


def check() -> None:
    seams.check("vLLM", TESTED, _NEEDED)


@cache
def install() -> None:
    from vllm.tool_parsers import ToolParserManager

    ToolParserManager.register_lazy_module(NAME, "constrained_vllm.parser", "Selected")
    for step in (
        lambda: wrap(f"{_ARGS}.from_cli_args", _from_cli_args),
        lambda: wrap(f"{_ARGS}.create_engine_config", _create_engine_config),
        lambda: wrap(f"{_MANAGER}.__init__", _start_manager),
        _allow_the_backend,
        _register_the_drafter,
    ):
        try:
            step()
        except (AttributeError, ImportError, KeyError):  # `check` says so, to those who select the plugin.
            continue


def _allow_the_backend() -> None:
    from pydantic.dataclasses import rebuild_dataclass
    from vllm.config import StructuredOutputsConfig as config

    names: Any = Literal[(*get_args(config.__dataclass_fields__["backend"].type), NAME)]
    config.__annotations__["backend"] = names
    config.__dataclass_fields__["backend"].type = names
    config.__pydantic_fields__["backend"].annotation = names
    rebuild_dataclass(config, force=True)


def _register_the_drafter() -> None:
    from vllm.v1.worker.gpu.spec_decode.speculator_config import register_speculative_method

    register_speculative_method(NAME, "constrained_vllm.drafter_config.DrafterConfig")


def _from_cli_args(original: Any, cls: Any, args: Any) -> Any:
    check_flags(args)
    made = original(cls, args)
    if is_selected(made):
        made.additional_config = noting_template(made.additional_config, getattr(args, "chat_template", None))
    return made


def _create_engine_config(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
    if is_selected(self):
        check()
        _take_requests()
    config = original(self, *args, **kwargs)
    check_config(config)
    return config


# The front end.


@cache
def _take_requests() -> None:
    wrap("vllm.sampling_params:SamplingParams._validate_structured_outputs", _validate)
    wrap("vllm.v1.engine.async_llm:AsyncLLM.add_request", _add_request)
    wrap("vllm.parser.parser_manager:ParserManager.get_parser", _get_parser)
    wrap(f"{_RENDERER}.__init__", _start_handler)
    wrap(f"{_RENDERER}.preprocess_chat", _preprocess_chat)
    wrap(f"{_RESPONSES}.__init__", _start_handler)
    wrap("vllm.entrypoints.openai.responses.serving:split_delta", _split_delta)
    wrap(f"{_RESPONSES}.responses_stream_generator", _responses_stream)


def _route(constraint: Any) -> None:
    """Checks a bare schema, which can take a while, and marks whose request it is."""
    from .backend import is_ours

    if constraint._backend is None:
        constraint._backend, constraint._backend_was_auto = (
            (NAME, False) if is_ours(constraint) else ("auto", True)
        )


def is_routed_to_us(constraint: Any) -> bool:
    return constraint is not None and bool(constraint._backend == NAME)


async def _add_request(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
    params = kwargs["params"] if "params" in kwargs else args[2]
    constraint = getattr(params, "structured_outputs", None)
    if constraint is not None and constraint.json is not None and is_selected(self.vllm_config):
        await asyncio.to_thread(_route, constraint)
    return await original(self, *args, **kwargs)


def _validate(original: Any, self: Any, model_config: Any, config: Any, tokenizer: Any) -> None:
    """Left alone, vLLM would take a backend that it doesn't know for xgrammar."""
    if self.structured_outputs is not None and getattr(config, "backend", None) == NAME:
        _route(self.structured_outputs)
        if is_routed_to_us(self.structured_outputs):
            return
        config = copy.copy(config)
        config.backend = "auto"
    original(self, model_config, config, tokenizer)


def _get_parser(original: Any, cls: Any, *, tool_parser_name: str | None = None, **kwargs: Any) -> Any:
    if tool_parser_name != NAME:
        return original(cls, tool_parser_name=tool_parser_name, **kwargs)
    from .parser import ConstrainedParser

    # That one reads only whole messages with their headers, which another engine's grammar leaves no room for.
    stock = None if kwargs.get("is_harmony") else original(cls, **kwargs)
    return type("ConstrainedParser", (ConstrainedParser,), {"stock_cls": stock})


def _start_handler(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
    """Under `use_harmony` vLLM renders and parses by itself. Without it, the model's chat template renders."""
    from .parser import ConstrainedParser

    original(self, *args, **kwargs)
    if self.use_harmony and issubclass(self.parser or object, ConstrainedParser):
        self.use_harmony, self.constrained_single_calls = False, True


async def _preprocess_chat(
    original: Any, self: Any, request: Any, messages: Any, tool_dicts: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """The parser's own `adjust_request` would compile on the event loop."""
    from .parser import ConstrainedParser
    from .requests import constrain

    if getattr(self, "constrained_single_calls", False):
        _check_effort(self.effective_chat_template_kwargs(request).get("reasoning_effort"))
        messages, tool_dicts = single_calls(messages), described(tool_dicts)
    conversation, inputs = await original(self, request, messages, tool_dicts, *args, **kwargs)
    if issubclass(kwargs.get("parser") or object, ConstrainedParser) and plan_of(request) is None:
        plan = await asyncio.to_thread(constrain, self.renderer.config, request, messages, inputs[0])
        request.__pydantic_private__[NAME] = plan
    return conversation, inputs


def _check_effort(effort: Any) -> None:
    """The template would write any word. vLLM's Messages API counts on an error to find the lowest effort."""
    from vllm.entrypoints.openai.parser.harmony_utils import get_system_message

    get_system_message(reasoning_effort=effort)


def plan_of(request: Any) -> Any:
    return (getattr(request, "__pydantic_private__", None) or {}).get(NAME)


def set_constraint(request: Any, constraint: Any) -> None:
    if hasattr(request, "_parser_structured_outputs"):  # Responses, which echoes its `text` field
        request._parser_structured_outputs = constraint
    else:
        request.structured_outputs, request.response_format = constraint, None


def _split_delta(original: Any, delta: Any) -> list[Any]:
    """Responses puts text first, and so would close a call whose last arguments come in the same delta."""
    return sorted(original(delta), key=lambda part: not (part.tool_calls and part.tool_calls[0].id is None))


async def _responses_stream(original: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
    """vLLM fails to make an event of a GenerationError, and drops the connection without the cause."""
    from openai.types.responses import ResponseErrorEvent
    from pydantic import ValidationError

    count = 0
    try:
        async with aclosing(original(*args, **kwargs)) as events:
            async for event in events:
                count += 1
                yield event
    except ValidationError as error:
        match error.errors()[0]["input"]:
            case {"error": {"message": str(cause)}}:
                yield ResponseErrorEvent(
                    type="error", code="server_error", message=cause, sequence_number=count
                )
            case _:
                raise


def render_chats(llm: Any, conversations: Any, **options: Any) -> Any:
    return llm._preprocess_chat(conversations, **options)


# The engine.


def _start_manager(original: Any, self: Any, vllm_config: Any) -> None:
    """The backend is made now, so that no request waits for it."""
    original(self, vllm_config)
    if is_selected(vllm_config):
        from .backend import Backend

        _take_steps()
        self.backends[NAME] = Backend(vllm_config, host(vllm_config))


@cache
def _take_steps() -> None:
    wrap(f"{_MANAGER}.grammar_init", _grammar_init)
    wrap(f"{_MANAGER}.grammar_bitmask", _grammar_bitmask)


def _grammar_init(original: Any, self: Any, request: Any) -> None:
    from constrained.serving.payload import is_payload

    structured = request.structured_output_request
    if structured is not None and NAME in self.backends and is_payload(structured.params.grammar):
        structured.reasoning_ended = True  # Or a stock reasoning parser would lift the masks until then.
    original(self, request)


def _grammar_bitmask(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
    bitmask = self.backends[NAME].batch_bitmask(*args) if NAME in self.backends and not kwargs else None
    return original(self, *args, **kwargs) if bitmask is None else bitmask
