"""What selects the plugin, what it refuses to start with, and the served model's Host."""

from __future__ import annotations

import os
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from constrained import ConstrainedError

from . import NAME

if TYPE_CHECKING:
    from constrained.serving.host import Host

FORMAT_VARIABLE = "CONSTRAINED_FORMAT"  # SGLang has no flag that a plugin could use.
_FLAGS = f"--grammar-backend {NAME} --tool-call-parser {NAME}"


def flags_of(server_args: Any) -> Any:
    """With the defaults that SGLang has filled in."""
    from sglang.srt.arg_groups.model_override_base import resolving_view

    return resolving_view(server_args)


def is_selected(server_args: Any) -> bool:
    return bool(server_args.grammar_backend == NAME)


def check_flags(server_args: Any) -> None:
    """Masks without our parser, or our parser without masks, would lose calls."""
    from sglang.srt.environ import envs

    drafts = (server_args.speculative_algorithm or "").lower()
    if NAME not in (server_args.grammar_backend, server_args.tool_call_parser, drafts):
        return
    flags = flags_of(server_args)
    if not flags.grammar_backend == flags.tool_call_parser == NAME:
        raise ConstrainedError(f"constrained needs both of these flags: {_FLAGS}")
    if envs.SGLANG_RUST_SERVER.get():
        raise ConstrainedError("the Rust front end would bypass constrained; unset SGLANG_RUST_SERVER")
    if flags.skip_tokenizer_init or flags.dllm_algorithm:
        raise ConstrainedError("constrained needs a tokenizer, and a model that writes token by token")
    if flags.enable_strict_thinking:
        raise ConstrainedError("constrained keeps thinking budgets itself; drop --enable-strict-thinking")


def host(server_args: Any) -> Host:
    """The front end's. It has a tokenizer of its own, since SGLang changes the one that renders prompts."""
    from sglang.srt.server_args import model_config_of

    flags, model = flags_of(server_args), model_config_of(server_args)
    tokenizer = _tokenizer(
        flags.tokenizer_path,
        tokenizer_mode=flags.tokenizer_mode,
        trust_remote_code=flags.trust_remote_code,
        revision=flags.revision,
        tokenizer_backend=flags.tokenizer_backend,
    )
    return host_of(server_args, tokenizer, model.vocab_size, model.hf_eos_token_id)


def host_of(server_args: Any, tokenizer: Any, vocab_size: int, eos_token_ids: Any) -> Host:
    """Every process must come to the same format and the same stop tokens."""
    from sglang.srt.server_args import model_config_of

    stops = frozenset(
        [*(eos_token_ids or ()), *(getattr(tokenizer, "additional_stop_token_ids", None) or ())]
    )
    tokenizer = _templated(tokenizer, flags_of(server_args).chat_template)
    format = os.environ.get(FORMAT_VARIABLE) or "auto"
    if format == "auto":
        format = _encoders_format(model_config_of(server_args).hf_config, tokenizer)
    try:
        return _host(tokenizer, format, vocab_size, stops)
    except ConstrainedError as error:
        advice = f"to name a format or a grammar file, set {FORMAT_VARIABLE}"
        raise ConstrainedError(f"constrained can't serve this model: {error}; {advice}") from None


@lru_cache(maxsize=1)
def _tokenizer(path: str, **options: Any) -> Any:
    from sglang.srt.hf_transformers import get_tokenizer

    return get_tokenizer(path, **options)


@lru_cache(maxsize=16)
def _templated(tokenizer: Any, template: str | None) -> Any:
    from constrained.serving.host import with_template

    if template and template.endswith(".jinja"):
        return with_template(tokenizer, Path(template).read_text(encoding="utf-8"))
    return tokenizer


def _encoders_format(hf_config: Any, tokenizer: Any) -> str:
    """SGLang renders some models with an encoder of its own, whatever their tokenizers would write.

    The name of a stock parser selects such an encoder too, and those names are the formats' aliases.
    """
    from sglang.srt.entrypoints.openai.chat_encoding import resolve_chat_encoding_spec as encoder

    from constrained.grammar.format import builtin_formats, load_format

    if used := encoder(hf_config=hf_config, tokenizer=tokenizer):
        no_model = SimpleNamespace(architectures=None, model_type="")
        for format in builtin_formats():
            names = (format, *load_format(format).aliases)
            if any(encoder(hf_config=no_model, tokenizer=None, tool_call_parser=n) == used for n in names):
                return format
    return "auto"


@lru_cache(maxsize=16)
def _host(tokenizer: Any, format: str, vocab_size: int, stops: frozenset[int]) -> Host:
    from constrained.serving.host import Host

    return Host(tokenizer, format, vocab_size, stops)
