"""How to start SGLang on its rig, and its dialect."""

from pathlib import Path
from typing import Any

from ..servers.launch import launch, metric
from ..support import GRANITE


def drafts(algorithm: str, **options: Any) -> tuple[str, ...]:
    named = {"algorithm": algorithm, **options}
    return tuple(f"--speculative-{name.replace('_', '-')}={value}" for name, value in named.items())


OURS = ("--grammar-backend", "constrained", "--tool-call-parser", "constrained")
STOCK = ("--tool-call-parser", "qwen")
GRAMMAR_DRAFTS = drafts("constrained", num_draft_tokens=7)
NGRAM_DRAFTS = drafts("NGRAM", num_draft_tokens=8, ngram_max_bfs_breadth=3)
MODEL_TREES = drafts("STANDALONE", draft_model_path=GRANITE, num_steps=3, eagle_topk=2, num_draft_tokens=6)
DRAFTS = {"NGRAM trees": NGRAM_DRAFTS, "STANDALONE trees": MODEL_TREES, "grammar drafts": GRAMMAR_DRAFTS}
STOP_STRING_REASON = "end_turn"  # of the Messages API


def serve(*flags: str, format: str = "auto", **variables: str) -> Any:
    return launch(
        Path(__file__).with_name("rig"), "--enable-metrics", *flags, CONSTRAINED_FORMAT=format, **variables
    )


def steps(url: str) -> float:
    """For each finished request, those in which it gained tokens."""
    verified = metric(url, "sglang:spec_verify_calls_total")
    return verified + metric(url, "sglang:num_requests_total") if verified else tokens(url)


def tokens(url: str) -> float:
    return metric(url, "sglang:generation_tokens_total")


def running(url: str) -> float:
    return metric(url, "sglang:num_running_reqs")


def constraint(kind: str, value: Any) -> dict[str, Any]:
    """A request's fields for a regex, an EBNF (`grammar`) or a bare schema (`json`, as text)."""
    return {{"grammar": "ebnf", "json": "json_schema"}.get(kind, kind): value}
