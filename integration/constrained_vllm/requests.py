"""From a chat request, of any of the three APIs or of the offline class, to its constraint."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.entrypoints.openai.responses.utils import construct_tool_dicts
from vllm.exceptions import VLLMValidationError
from vllm.renderers.inputs.preprocess import extract_prompt_components
from vllm.sampling_params import StructuredOutputsParams

from constrained import ConstrainedError
from constrained.serving.plan import Plan, check_room_for_calls, is_plain, read_schema

from .config import host
from .seams import set_constraint


def make_plan(config: Any, settings: Any, prompt: Any, **fields: Any) -> Plan:
    """Compiles the request, and adjusts its `settings`: a request's, or a SamplingParams."""
    plan = Plan(
        host(config),
        extract_prompt_components(config.model_config, prompt).token_ids or (),
        budget=settings.thinking_token_budget,
        stops=settings.stop_token_ids,
        has_stop_strings=bool(settings.stop),
        **fields,
    )
    settings.thinking_token_budget = None  # The masks keep it.
    if not settings.ignore_eos:
        settings.stop_token_ids = sorted(plan.stops)
    if settings.stop:
        settings.skip_special_tokens = settings.spaces_between_special_tokens = False
    return plan


def response_format_of(constraint: Any) -> Any:
    """For no constraint, or for one that isn't foreign."""
    if constraint is None:
        return None
    if constraint.json is None:
        return {"type": "json_object"}
    return {"type": "json_schema", "schema": read_schema(constraint.json)}


def is_foreign(constraint: Any, tools: Any, tool_choice: Any) -> bool:
    """Whether the request brings a grammar of its own, which vLLM's other backends then run."""
    if constraint is None or constraint.json is not None or constraint.json_object:
        return False
    check_room_for_calls(tools, tool_choice)
    return True


def constrain(config: Any, request: Any, messages: Sequence[Any], prompt: Any) -> Plan | None:
    """Gives a served request its constraint. One with nothing to constrain or to parse gets no plan."""
    try:
        return _constrain(config, request, messages, prompt)
    except ConstrainedError as error:
        raise VLLMValidationError(str(error)) from None


def _constrain(config: Any, request: Any, messages: Sequence[Any], prompt: Any) -> Plan | None:
    if isinstance(request, ResponsesRequest):
        tools = construct_tool_dicts(request.tools, "auto") or []
    else:
        tools = [tool.model_dump() for tool in request.tools or ()]
    if tools and request.tool_choice is None:
        request.tool_choice = "auto"  # or vLLM would drop the calls
    choice, own = request.tool_choice, request.extract_structured_outputs()
    if is_foreign(own, tools, choice):
        return None
    is_beam_search = getattr(request, "use_beam_search", False)
    if is_plain(tools, choice, own) and (is_beam_search or not host(config).reasons):
        if config.reasoning_config is None:  # Agents ask every model to think, and vLLM would refuse.
            request.thinking_token_budget = None
        return None
    if is_beam_search:
        raise ConstrainedError(
            "vLLM's beam search applies no masks, so it can't take tools or a response format"
        )
    continues = request.build_chat_params().chat_template_kwargs.get("continue_final_message")
    plan = make_plan(
        config,
        request,
        prompt,
        prefill=messages[-1].get("content") if continues else None,
        tools=tools,
        tool_choice=choice.model_dump() if hasattr(choice, "model_dump") else choice,
        parallel_tool_calls=request.parallel_tool_calls,
        response_format=response_format_of(own),
    )
    set_constraint(request, StructuredOutputsParams(grammar=plan.payload))
    return plan
