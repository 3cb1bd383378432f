"""What selects the plugin, what it refuses to start with, and the served model's Host."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING, Any

from constrained import ConstrainedError

from . import NAME

if TYPE_CHECKING:
    from constrained.serving.host import Host

FORMAT_KEY = "constrained_format"  # in --additional-config
_TEMPLATE_KEY = "constrained_chat_template"
_FLAGS = f"--structured-outputs-config.backend {NAME} --enable-auto-tool-choice --tool-call-parser {NAME}"
_hosts: dict[tuple[str, Any, str, str | None], Host] = {}


def is_selected(config: Any) -> bool:
    """`config` is a VllmConfig, or the flags that make one."""
    return getattr(getattr(config, "structured_outputs_config", None), "backend", None) == NAME


def check_flags(flags: Namespace) -> None:
    """Masks without our parser, or our parser without masks, would lose calls."""
    if not hasattr(flags, "tool_call_parser"):  # not a server's
        return
    is_parser = flags.tool_call_parser == NAME
    if (is_parser or is_selected(flags)) and not (
        is_parser and is_selected(flags) and flags.enable_auto_tool_choice
    ):
        raise ConstrainedError(f"constrained needs all three of these flags: {_FLAGS}")


def noting_template(extra: Any, template: Any) -> Any:
    """The additional config, with the text of a chat template that is given. Only the front end has that flag."""
    from vllm.renderers.chat_utils import load_chat_template

    if not template or not isinstance(extra, dict):
        return extra
    return extra | {_TEMPLATE_KEY: load_chat_template(template)}


def check_config(config: Any) -> None:
    from vllm import envs

    speculative = config.speculative_config
    if not is_selected(config):
        if speculative is not None and speculative.custom_method == NAME:
            raise ConstrainedError(f"the speculative method {NAME!r} needs these flags too: {_FLAGS}")
        return
    if envs.VLLM_USE_RUST_FRONTEND:
        raise ConstrainedError("the Rust front end would bypass constrained; unset VLLM_USE_RUST_FRONTEND")
    if config.model_config.skip_tokenizer_init or config.model_config.is_diffusion:
        raise ConstrainedError("constrained needs a tokenizer, and a model that writes token by token")
    try:
        host(config)
    except ConstrainedError as error:
        advice = f"to name a format or a grammar file, pass --additional-config.{FORMAT_KEY} FORMAT"
        raise ConstrainedError(f"constrained can't serve this model: {error}; {advice}") from None


def host(config: Any) -> Host:
    from vllm.tokenizers import cached_tokenizer_from_config

    extra = config.additional_config if isinstance(config.additional_config, dict) else {}
    model, format = config.model_config, extra.get(FORMAT_KEY, "auto")
    tokenizer = cached_tokenizer_from_config(model)
    template = extra.get(_TEMPLATE_KEY)
    key = (model.model, tokenizer, format, template)
    if key not in _hosts:
        from constrained.serving.host import Host, with_template

        # The engine adds these to every request.
        stops = model.try_get_generation_config().get("eos_token_id")
        stops = [stops] if type(stops) is int else stops or ()
        _hosts[key] = Host(with_template(tokenizer, template), format, model.get_vocab_size(), stops)
    return _hosts[key]
