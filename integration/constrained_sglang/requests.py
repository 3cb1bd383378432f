"""From a chat request, of any of the three APIs, to its constraint. All compiles are off the event loop."""

from __future__ import annotations

import asyncio
from typing import Any

from sglang.srt.hf_transformers.mistral_utils import mistral_common_supports_thinking
from sglang.srt.runtime_context import get_server_args

from constrained import ConstrainedError
from constrained.serving.plan import Plan, check_room_for_calls, is_plain, read_schema
from constrained.serving.turns import described, single_calls

from .config import host
from .replies import OUTPUT, Output, notes_of

_BUDGET = "thinking_token_budget"


def _plan(
    request: Any,
    params: dict[str, Any],
    prompt: Any,
    tools: list[Any],
    choice: Any,
    prefill: str | None = None,
) -> dict[str, Any]:
    """Gives the changes to the sampling parameters. A request with nothing to constrain or to parse has none."""
    served = host(get_server_args())
    if any(params.get(kind) is not None for kind in ("regex", "ebnf", "structural_tag")):
        check_room_for_calls(tools, choice)
        return {}
    schema = params.get("json_schema")
    if is_plain(tools, choice, schema) and not (
        served.reasons and getattr(request, "separate_reasoning", True)
    ):
        return {}
    budget = notes_of(request).get(_BUDGET)
    if budget is None:
        budget = (params.get("custom_params") or {}).get("thinking_budget")
    if budget is not None and type(budget) is not int:
        raise ConstrainedError(f"a thinking budget must be an integer, not {budget!r:.40}")
    plan = Plan(
        served,
        prompt,
        prefill=prefill,
        budget=budget,
        stops=params.get("stop_token_ids"),
        has_stop_strings=bool(params.get("stop") or params.get("stop_regex")),
        tools=[tool.model_dump() for tool in tools],
        tool_choice=choice.model_dump() if hasattr(choice, "model_dump") else choice,
        parallel_tool_calls=request.parallel_tool_calls,
        response_format=None if schema is None else {"type": "json_schema", "schema": read_schema(schema)},
    )
    notes_of(request)[OUTPUT] = output = Output(plan)
    return {
        OUTPUT: output,
        "ebnf": plan.payload,
        "json_schema": None,
        "stop_token_ids": sorted(plan.stops),
        "skip_special_tokens": False,
        "spaces_between_special_tokens": False,
    }


def skip_schema_check(original: Any, schema: Any) -> Any:
    """SGLang would check each tool on the event loop, at 2 ms apiece, and name no pointer. The compile checks."""
    return True


async def read_budget(original: Any, handler: Any, request: Any, raw_request: Any = None) -> Any:
    """SGLang's requests drop the fields that they don't know. The body is parsed already."""
    if raw_request is not None:
        notes_of(request)[_BUDGET] = (await raw_request.json()).get(_BUDGET)
    return await original(handler, request, raw_request)


# Chat Completions. SGLang runs this on a thread.


def convert_chat(original: Any, handler: Any, request: Any, raw_request: Any = None) -> Any:
    if converted := notes_of(request).pop("converted", None):
        return converted.result()
    adapted, request = original(handler, request, raw_request)
    params, tools = adapted.sampling_params, handler._effective_tools(request)
    prompt = adapted.input_ids or adapted.text or ""
    params |= _plan(request, params, prompt, tools, request.tool_choice, request._continuation_prefix)
    return adapted, request


def render(original: Any, handler: Any, messages: Any, *, tools: Any, **kwargs: Any) -> Any:
    """Under `is_gpt_oss` the chat template also serves Responses, whose conversations it would lose parts of."""
    if handler.is_gpt_oss:
        messages, tools = single_calls(messages), described(tools)
    return original(handler, messages, tools=tools, **kwargs)


# Responses.


def start_responses(original: Any, handler: Any, *args: Any, **kwargs: Any) -> None:
    """Under `use_harmony` SGLang renders and parses by itself. Without it, it does as for a chat."""
    original(handler, *args, **kwargs)
    handler.use_harmony = False


def skip_stock_stops(original: Any) -> list[int]:
    """SGLang would download a vocabulary to look them up. The format has them."""
    return []


async def make_responses(original: Any, handler: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
    made = await original(handler, request, *args, **kwargs)
    _, _, [prompt], processed = made
    params, tools = (
        request.to_sampling_params(stop=processed.stop),
        handler._response_tools_to_chat_tools(request),
    )
    choice = handler._chat_tool_choice(request.effective_tool_choice())
    try:
        notes_of(request)["params"] = await asyncio.to_thread(_plan, request, params, prompt, tools, choice)
    except ConstrainedError as error:
        raise ValueError("The request is not valid:") from error  # SGLang's message is this, and the cause.
    return made


def responses_params(original: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
    return original(request, *args, **kwargs) | notes_of(request).get("params", {})


# Messages, which SGLang turns into a chat request.


async def handle_messages(original: Any, handler: Any, request: Any, messages: Any, raw_request: Any) -> Any:
    """SGLang would convert it on the event loop, so that is done ahead."""
    chat, notes = handler.openai_serving_chat, notes_of(request)
    notes[_BUDGET] = messages.thinking and messages.thinking.budget_tokens
    if not chat._validate_request(request):
        converted = asyncio.ensure_future(
            asyncio.to_thread(chat._convert_to_internal_request, request, raw_request)
        )
        await asyncio.wait([converted])
        notes["converted"] = converted
    response = await original(handler, request, messages, raw_request)
    if OUTPUT in notes and (error := notes[OUTPUT].error):  # SGLang hides the cause of a 500.
        return handler._error_response(500, "api_error", str(error))
    return response


def toggle_thinking(original: Any, handler: Any, request: Any, enabled: bool) -> None:
    """Without a reasoning parser SGLang would refuse to think, and would not pass on a wish not to."""
    if handler.reasoning_parser:
        return original(handler, request, enabled)  # type: ignore[no-any-return]
    if mistral_common_supports_thinking(
        handler.tokenizer_manager.tokenizer
    ):  # It has no template to read a toggle.
        request.reasoning_effort = "high" if enabled else "none"
    toggles = filter(None, ["thinking", "enable_thinking", handler._get_reasoning_toggle_param()])
    request.chat_template_kwargs = (request.chat_template_kwargs or {}) | dict.fromkeys(toggles, enabled)


def keeps_thinking(original: Any, handler: Any) -> bool:
    """Nor would it give a template the thinking of earlier turns."""
    is_jinja = handler.template_manager.chat_template_name is None
    return bool(
        original(handler) or (is_jinja and (handler._template_reads_reasoning_content or handler.is_gpt_oss))
    )
