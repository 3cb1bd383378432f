"""From a chat request, of any of the three APIs or of the offline class, to its constraint."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.entrypoints.openai.responses.utils import construct_tool_dicts
from vllm.exceptions import VLLMValidationError
from vllm.renderers.inputs.preprocess import extract_prompt_components
from vllm.sampling_params import StructuredOutputsParams

from constrained import ConstrainedError, Grammar
from constrained.serving.host import Host
from constrained.serving.payload import Payload
from constrained.serving.stream import TokenStream

from .config import host
from .seams import set_constraint


@dataclass(frozen=True)
class Plan:
    """What the parsers of one request need. It keeps the grammar, so that they never compile."""

    host: Host
    grammar: Grammar
    constraint: Any
    stops: frozenset[int]
    has_stop_strings: bool

    def stream(self) -> TokenStream:
        return TokenStream(self.grammar, self.stops, self.has_stop_strings)


def make_plan(config: Any, settings: Any, prompt: Any, prefill: Any, **fields: Any) -> Plan:
    """Compiles the request, and adjusts its `settings`: a request's, or a SamplingParams."""
    served = host(config)
    prefix = served.prefix(extract_prompt_components(config.model_config, prompt).token_ids or (), prefill)
    payload = Payload(prefix=prefix, **fields).encode(settings.thinking_token_budget)
    grammar, _ = served.compile(payload)
    settings.thinking_token_budget = None  # The masks keep it.
    stops = {*(settings.stop_token_ids or ()), *grammar.stop_token_ids}
    if not settings.ignore_eos:
        settings.stop_token_ids = sorted(stops)
    if settings.stop:
        settings.skip_special_tokens = settings.spaces_between_special_tokens = False
    constraint = StructuredOutputsParams(grammar=payload)
    return Plan(
        served, grammar, constraint, frozenset(stops | _model_stops(config.model_config)), bool(settings.stop)
    )


_MODEL_STOPS: dict[str, set[int]] = {}


def _model_stops(model_config: Any) -> set[int]:
    """The engine adds these to every request."""
    if model_config.model not in _MODEL_STOPS:
        ids = model_config.try_get_generation_config().get("eos_token_id")
        _MODEL_STOPS[model_config.model] = {ids} if isinstance(ids, int) else set(ids or ())
    return _MODEL_STOPS[model_config.model]


def response_format_of(constraint: Any) -> Any:
    """None for no constraint, and for a regex, a choice, an EBNF or a structural tag."""
    if constraint is None or (constraint.json is None and not constraint.json_object):
        return None
    if constraint.json is None:
        return {"type": "json_object"}
    try:
        schema = json.loads(constraint.json) if isinstance(constraint.json, str) else constraint.json
    except (RecursionError, ValueError) as error:
        raise ConstrainedError(f"the schema of structured_outputs is not valid JSON: {error}") from None
    return {"type": "json_schema", "schema": schema}


def is_foreign(constraint: Any, may_call: bool) -> bool:
    """Whether the request brings a grammar of its own, which vLLM's other backends then run."""
    if constraint is None or constraint.json is not None or constraint.json_object:
        return False
    if may_call:
        raise ConstrainedError(
            "a regex, a choice, a grammar or a structural tag leaves no room for tool calls; "
            "drop it or the tools, or set tool_choice to 'none'"
        )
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
    if is_foreign(own, bool(tools) and choice != "none"):
        return None
    is_beam_search = getattr(request, "use_beam_search", False)
    if (
        not tools
        and own is None
        and choice in ("auto", "none", None)
        and (is_beam_search or not host(config).reasons)
    ):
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
        messages[-1].get("content") if continues else None,
        tools=[{key: tool["function"].get(key) for key in ("name", "parameters")} for tool in tools],
        tool_choice=choice.model_dump() if hasattr(choice, "model_dump") else choice,
        parallel_tool_calls=request.parallel_tool_calls,
        response_format=response_format_of(own),
    )
    set_constraint(request, plan.constraint)
    return plan
