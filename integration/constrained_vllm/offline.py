"""vLLM's offline class, with tool calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import vllm
from vllm.sampling_params import StructuredOutputsParams

from constrained import ParseError
from constrained.schema.request import chat_tools
from constrained.serving.plan import Plan

from . import NAME, register
from .config import FORMAT_KEY, noting_template
from .requests import is_foreign, make_plan, response_format_of
from .seams import render_chats


class LLM(vllm.LLM):
    """Takes the arguments of `vllm.LLM`, and a `format`."""

    def __init__(self, model: str, *, format: str = "auto", **options: Any) -> None:
        register()  # vLLM would check the backend's name before it loads its plugins.
        options["structured_outputs_config"] = {
            **(options.get("structured_outputs_config") or {}),
            "backend": NAME,
        }
        template = getattr(options.get("chat_template_config"), "chat_template", None)
        options["additional_config"] = noting_template(
            {FORMAT_KEY: format, **(options.get("additional_config") or {})},
            template or options.get("chat_template"),
        )
        super().__init__(model, **options)

    def chat(
        self,
        messages: Sequence[Any],
        sampling_params: Any = None,
        *,
        tools: Any = None,
        tool_choice: Any = "auto",
        parallel_tool_calls: bool = True,
        response_format: Any = None,
        use_tqdm: Any = True,
        lora_request: Any = None,
        priority: Any = None,
        **rendering: Any,
    ) -> list[Any]:
        """As vLLM's, but each choice also has an OpenAI `message`; or None, and the ParseError as `error`."""
        conversations = [messages] if messages and isinstance(messages[0], dict) else list(messages)
        given = sampling_params or self.get_default_sampling_params()
        settings = [
            one.clone() for one in (given if isinstance(given, Sequence) else [given] * len(conversations))
        ]
        tools, continues = chat_tools(tools), rendering.get("continue_final_message")
        prompts = render_chats(self, conversations, tools=tools or None, **rendering)
        plans: list[Plan | None] = []
        for conversation, prompt, params in zip(conversations, prompts, settings, strict=True):
            plans.append(None)
            if not is_foreign(params.structured_outputs, tools, tool_choice):
                plans[-1] = plan = make_plan(
                    self.llm_engine.vllm_config,
                    params,
                    prompt,
                    prefill=conversation[-1].get("content") if continues else None,
                    tools=tools,
                    tool_choice=tool_choice,
                    parallel_tool_calls=parallel_tool_calls,
                    response_format=response_format or response_format_of(params.structured_outputs),
                )
                params.structured_outputs = StructuredOutputsParams(grammar=plan.payload)
                params.all_stop_token_ids.update(plan.stops)
        outputs: list[Any] = self.generate(
            prompts, settings, use_tqdm=use_tqdm, lora_request=lora_request, priority=priority
        )
        for output, made in zip(outputs, plans, strict=True):
            for choice in output.outputs:
                choice.message, choice.error = _read(made, choice)
        return outputs


def _read(plan: Plan | None, choice: Any) -> tuple[Any, ParseError | None]:
    """One reply that breaks a relaxed keyword must not cost the batch."""
    if plan is None:
        return {"role": "assistant", "content": choice.text, "reasoning": None, "tool_calls": []}, None
    stream = plan.stream()
    try:
        stream.feed(choice.token_ids, choice.text, True)
    except ParseError as error:
        return None, error
    return stream.message, None
