"""Real servers of other shapes. Each takes a minute to start."""

import json
import re
from pathlib import Path

import pytest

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
from .engine import FOLDER
from .server import GRAMMAR_DRAFTS, MODEL_TREES, NGRAM_DRAFTS, OURS, drafts, serve, steps, tokens

OVERLAP = {"TRITON_INTERPRET": "1"}  # Without it, SGLang turns overlap off for drafts on a CPU.
MODEL_CHAINS = drafts("STANDALONE", draft_model_path=GRANITE, num_steps=3, eagle_topk=1, num_draft_tokens=4)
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
        lambda: ask(clients, "chat", True, "Count.", extra={"regex": r"(\d, ){5}end"}),
        lambda: ask(clients, "chat", True, "Is snow white?", max_tokens=12),
    )
    assert called.calls == CALLS and re.fullmatch(r"(\d, ){5}end", own.content) and plain.content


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
    """Granite has no such head, so this is one with random weights. Nearly all its drafts are illegal."""
    config = json.loads((Path(FOLDER) / "config.json").read_text())
    sizes = ("hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads", "vocab_size")
    head = {"architectures": ["LlamaForCausalLMEagle"], "model_type": "llama", "num_hidden_layers": 1}
    head |= {
        "tie_word_embeddings": False,
        "max_position_embeddings": 4096,
        **{key: config[key] for key in sizes},
    }
    (tmp_path / "config.json").write_text(json.dumps(head))
    shape = {"num_steps": 2, "eagle_topk": width, "num_draft_tokens": 2 + width}
    flags = drafts("EAGLE", draft_model_path=tmp_path, draft_load_format="dummy", **shape)
    with serve(*OURS, *flags, **variables) as url:
        check_a_mixed_batch(connect(url))


def test_half_the_flags():
    with pytest.raises(Refused, match="both of these flags"), serve(*OURS[2:]):
        pass
