"""Real servers of other shapes. Each takes a minute to start."""

import json
import re
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from ..servers.clients import ENDS, Answer, ask, connect
from ..servers.launch import Refused
from ..servers.test_server import (
    BOTH,
    CALLS,
    TOOLS,
    at_once,
    check_four_cities,
    check_min_tokens,
    every_answer,
)
from ..support import GRANITE
from .server import GRAMMAR_DRAFTS, MODEL_TREES, NGRAM_DRAFTS, OURS, drafts, serve, steps, tokens

OVERLAP = {"TRITON_INTERPRET": "1"}  # Without it, SGLang turns overlap off for drafts on a CPU.
MODEL_CHAINS = drafts("STANDALONE", draft_model_path=GRANITE, num_steps=3, eagle_topk=1, num_draft_tokens=4)
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
COUNT = r"(\d, ){5}end"
SETUPS = {
    "no drafts, overlap": ((), {}),
    "no drafts, two HTTP workers": (("--disable-overlap-schedule", "--tokenizer-worker-num", "2"), {}),
    "NGRAM trees": (NGRAM_DRAFTS, {}),
    "NGRAM chains, overlap": (drafts("NGRAM", num_draft_tokens=4, ngram_max_bfs_breadth=1), OVERLAP),
    "STANDALONE chains": (MODEL_CHAINS, {}),
    "STANDALONE trees, overlap": (MODEL_TREES, OVERLAP),
    "grammar drafts, overlap": (GRAMMAR_DRAFTS, OVERLAP),
}


def check_a_mixed_batch(clients):
    called, own, plain = at_once(
        lambda: ask(clients, "chat", True, BOTH, TOOLS),
        lambda: ask(clients, "chat", True, "Count.", extra={"regex": COUNT}),
        lambda: ask(clients, "chat", True, "Is snow white?", max_tokens=12),
    )
    assert called.calls == CALLS and re.fullmatch(COUNT, own.content) and plain.content


@pytest.mark.parametrize("setup", SETUPS)
def test_the_same_calls_however_the_scheduler_runs(setup):
    flags, variables = SETUPS[setup]
    with serve(*OURS, *flags, **variables) as url:
        clients = connect(url)
        for api, answer in every_answer(clients, BOTH, TOOLS):
            assert answer == Answer(ENDS["calls"][api], calls=CALLS)
        check_four_cities(clients)
        check_min_tokens(clients)
        check_a_mixed_batch(clients)
        assert (tokens(url) > 1.1 * steps(url)) == ("no drafts" not in setup)


@pytest.mark.parametrize(("width", "variables"), [(1, OVERLAP), (2, {})], ids=["chains, overlap", "trees"])
def test_eagle(tmp_path, width, variables):
    """SGLang can't put such a head on Granite. This one has random weights, so its drafts are mostly illegal."""
    config = json.loads(Path(hf_hub_download(SMALL, "config.json")).read_text())
    head = {"architectures": ["LlamaForCausalLMEagle"], "num_hidden_layers": 1, "tie_word_embeddings": False}
    (tmp_path / "config.json").write_text(json.dumps(config | head))
    shape = {"num_steps": 2, "eagle_topk": width, "num_draft_tokens": 2 + width}
    flags = drafts("EAGLE", draft_model_path=tmp_path, draft_load_format="dummy", **shape)
    with serve(*OURS, *flags, format="qwen3", MODEL=SMALL, **variables) as url:
        clients, extra = connect(url), {"thinking_token_budget": 3}
        called, own = at_once(
            lambda: ask(clients, "chat", True, "What time is it?", TOOLS, "get_time", 300, extra=extra),
            lambda: ask(clients, "chat", True, "Count.", extra={"regex": COUNT}),
        )
        assert called.calls in ([("get_time", {"zone": "UTC"})], [("get_time", {"zone": "CET"})])
        assert re.fullmatch(COUNT, own.content)


def test_half_the_flags():
    with pytest.raises(Refused, match="both of these flags"), serve(*OURS[2:]):
        pass
