"""How to start vLLM on its rig, and its dialect."""

from pathlib import Path
from typing import Any

from ..servers.launch import launch, metric

OURS = (
    "--structured-outputs-config.backend",
    "constrained",
    "--enable-auto-tool-choice",
    "--tool-call-parser",
    "constrained",
)
GRAMMAR_DRAFTS = ("--speculative-config", '{"method": "constrained", "num_speculative_tokens": 6}')
NGRAM_DRAFTS = (
    "--speculative-config",
    '{"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 2, "prompt_lookup_max": 3}',
)
STOCK = ("--enable-auto-tool-choice", "--tool-call-parser", "granite4")
DRAFTS = {"n-gram drafts": NGRAM_DRAFTS, "grammar drafts": GRAMMAR_DRAFTS}
STOP_STRING_REASON = "stop_sequence"  # of the Messages API


def serve(*flags: str, format: str = "auto") -> Any:
    return launch(Path(__file__).with_name("rig"), *flags, "--additional-config.constrained_format", format)


def steps(url: str) -> float:
    """For each request, those in which it gained tokens."""
    return sum(
        metric(url, f"vllm:{name}_seconds_count") for name in ("time_to_first_token", "inter_token_latency")
    )


def tokens(url: str) -> float:
    return metric(url, "vllm:generation_tokens_total")


def running(url: str) -> float:
    return metric(url, "vllm:num_requests_running")


def constraint(kind: str, value: Any) -> dict[str, Any]:
    """A request's fields for a regex, an EBNF (`grammar`) or a bare schema (`json`, as text)."""
    return {"structured_outputs": {kind: value}}
