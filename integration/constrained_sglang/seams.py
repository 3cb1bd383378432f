"""Every name of SGLang's that the plugin wraps, and every private one that it touches.

`install` wraps what it takes to be selected. The rest waits until the plugin is. SGLang's own registry
of hooks only logs a name that has moved. Here that stops a server that selects the plugin, and no other.
"""

from __future__ import annotations

import pkgutil
from contextlib import suppress
from functools import cache
from typing import Any

from constrained.serving import seams
from constrained.serving.seams import wrap

from . import NAME, config

TESTED = "1.0.1"

_CHAT = "sglang.srt.entrypoints.openai.serving_chat:OpenAIServingChat"
_RESPONSES = "sglang.srt.entrypoints.openai.serving_responses:OpenAIServingResponses"
_MESSAGES = "sglang.srt.entrypoints.anthropic.serving:AnthropicServing"
_PROTOCOL = "sglang.srt.entrypoints.openai.protocol"
_ADAPTERS = "sglang.srt.entrypoints.openai.chat_encoding_adapters"
_CHECK_ARGS = "sglang.srt.server_args:ServerArgs.check_server_args"
_TEMPLATES = "sglang.srt.parser.template_manager:TemplateManager.initialize_templates"

# Each name, with the parameters that are used and the function that wraps it.
_FRONT_END = {
    "sglang.srt.entrypoints.openai.serving_chat:without_schema_identifiers": (
        "",
        "requests.skip_schema_check",
    ),
    f"{_CHAT}.handle_request": ("request raw_request", "requests.read_budget"),
    f"{_CHAT}._convert_to_internal_request": ("request raw_request", "requests.convert_chat"),
    f"{_CHAT}._render_and_encode_chat_template": ("messages tools", "requests.render"),
    f"{_CHAT}.apply_reasoning_enabled": ("request enabled", "requests.toggle_thinking"),
    f"{_CHAT}.supports_native_reasoning_history": ("", "requests.keeps_thinking"),
    f"{_CHAT}._build_chat_response": ("request", "replies.with_output"),
    f"{_CHAT}._generate_chat_stream": ("request wire", "replies.with_output"),
    f"{_MESSAGES}._handle_streaming": ("chat_request anthropic_request", "requests.handle_messages"),
    f"{_MESSAGES}._handle_non_streaming": ("chat_request anthropic_request", "requests.handle_messages"),
    "sglang.srt.entrypoints.openai.serving_responses:get_stop_tokens_for_assistant_actions": (
        "",
        "requests.skip_stock_stops",
    ),
    f"{_RESPONSES}.__init__": ("", "requests.start_responses"),  # and its attribute use_harmony
    f"{_RESPONSES}.create_responses": ("request raw_request", "requests.read_budget"),
    f"{_RESPONSES}._make_request": ("request", "requests.make_responses"),
    f"{_RESPONSES}._make_response_output_items": ("request", "replies.with_output"),
    f"{_RESPONSES}._responses_stream_generator_non_harmony": ("request", "replies.stream_responses"),
    f"{_RESPONSES}._record_called_name": ("request call_id name", "replies.record_call"),
    f"{_RESPONSES}._build_response": ("request output", "replies.build_response"),
    f"{_PROTOCOL}:ResponsesRequest.to_sampling_params": ("stop", "requests.responses_params"),
    "sglang.srt.managers.tokenizer_manager:TokenizerManager.generate_request": ("obj", "replies.generate"),
}
_SCHEDULER = {
    "sglang.srt.constrained.grammar_manager:GrammarManager._apply_request_reasoning_config": (
        "req",
        "backend.start_request",
    ),
    "sglang.srt.sampling.grammar_mask:_generate_token_bitmask": (
        "grammars retrieve_next_token_cpu retrieve_next_sibling_cpu draft_tokens_cpu",
        "trees.tree_masks",
    ),
}
# Each name that is only used, with those of its parameters or members that are.
_USED = {
    _CHECK_ARGS: "",
    _TEMPLATES: "",
    # Its attributes is_gpt_oss and _template_reads_reasoning_content are read too.
    _CHAT: "_effective_tools _encoding_output _get_reasoning_toggle_param _validate_request",
    _RESPONSES: "_chat_tool_choice _response_tools_to_chat_tools",
    _MESSAGES: "_error_response",
    f"{_PROTOCOL}:ChatCompletionRequest": "_continuation_prefix",
    "sglang.srt.entrypoints.openai.chat_encoding:resolve_chat_encoding_spec": (
        "hf_config tokenizer tool_call_parser"
    ),
    "sglang.srt.hf_transformers.mistral_utils:mistral_common_supports_thinking": "tokenizer",
    f"{_ADAPTERS}:ChatEncodingOutputAdapter": (
        "parse_chat_response stream_chat_chunks parse_responses_output new_responses_stream"
    ),
    f"{_ADAPTERS}:ChatWireResponse": "response_id",
    f"{_ADAPTERS}:select_new_output_ids": "output_ids num_consumed_tokens completion_tokens incremental",
    f"{_ADAPTERS}:token_output_sse_chunks": "chunk_id created model index usage logprobs tool_calls",
    "sglang.srt.constrained.base_grammar_backend:BaseGrammarBackend._init_value_dispatch": "key require_reasoning",
    "sglang.srt.speculative.ngram_worker:NGRAMWorker._prepare_draft_tokens": "batch",
}


def check() -> None:
    wrapped = {path: members for path, (members, _) in (_FRONT_END | _SCHEDULER).items()}
    seams.check("SGLang", TESTED, wrapped | _USED)


@cache
def install() -> None:
    for step in (
        lambda: wrap(_CHECK_ARGS, _check_server_args),
        lambda: wrap(_TEMPLATES, _start_front_end),
        _register_the_backend,
        _register_the_parser,
        _register_the_drafter,
    ):
        with suppress(AttributeError, ImportError):  # `check` says so, to those who select the plugin.
            step()


def _register_the_backend() -> None:
    from sglang.srt.constrained.base_grammar_backend import register_grammar_backend
    from sglang.srt.server_args import add_grammar_backend_choices

    add_grammar_backend_choices([NAME])
    register_grammar_backend(NAME, _start_scheduler)


def _register_the_parser() -> None:
    from sglang.srt.function_call.function_call_parser import FunctionCallParser

    from .detector import Selected

    FunctionCallParser.ToolCallParserEnum[NAME] = Selected


def _register_the_drafter() -> None:
    from sglang.srt.speculative.spec_info import SpeculativeAlgorithm

    from .algorithm import Algorithm, worker_class

    SpeculativeAlgorithm.register(NAME, supports_overlap=True, spec_class=Algorithm)(worker_class)


def _check_server_args(original: Any, server_args: Any) -> None:
    """This runs once, before any other process starts or any weights load."""
    original(server_args)
    config.check_flags(server_args)
    if config.is_selected(server_args):
        check()
        config.host(server_args)


def _start_front_end(original: Any, *args: Any, **kwargs: Any) -> None:
    """Each process that takes requests loads its templates first."""
    from sglang.srt.runtime_context import get_server_args

    original(*args, **kwargs)
    if config.is_selected(get_server_args()):
        config.host(get_server_args())
        _wrap_once(*_FRONT_END)


def _start_scheduler(server_args: Any, tokenizer: Any, vocab_size: int, eos_token_ids: Any) -> Any:
    from .backend import Backend

    _wrap_once(*_SCHEDULER)
    return Backend(server_args, tokenizer, vocab_size, eos_token_ids)


@cache
def _wrap_once(*paths: str) -> None:
    for path in paths:
        wrap(path, pkgutil.resolve_name(f"{__package__}.{(_FRONT_END | _SCHEDULER)[path][1]}"))
