"""Real servers of other shapes, and the offline class. Each takes a minute to start."""

import json
import subprocess
import sys

import pytest

from ..servers.clients import ENDS, Answer, connect
from ..servers.launch import Refused
from ..servers.test_server import BOTH, CALLS, TOOLS, check_four_cities, every_answer
from ..test_docs import examples
from .server import GRAMMAR_DRAFTS, NGRAM_DRAFTS, OURS, serve, steps, tokens

MP, SYNC = ("--distributed-executor-backend", "mp"), ("--no-async-scheduling",)
DRAFT_MODEL = (
    "--speculative-config",
    json.dumps(
        {"method": "draft_model", "model": "ibm-granite/granite-4.0-350m", "num_speculative_tokens": 3}
    ),
)
SETUPS = {
    "no drafts": (),
    "n-gram drafts": NGRAM_DRAFTS,
    "grammar drafts, not async, in worker processes": (*GRAMMAR_DRAFTS, *SYNC, *MP),
    "a draft model": DRAFT_MODEL,
}


@pytest.mark.parametrize("setup", SETUPS)
def test_the_same_calls_however_the_engine_runs(setup):
    with serve(*OURS, *SETUPS[setup]) as url:
        clients = connect(url)
        for api, answer in every_answer(clients, BOTH, TOOLS):
            assert answer == Answer(ENDS["calls"][api], calls=CALLS)
        check_four_cities(clients)
        assert (tokens(url) > 1.1 * steps(url)) == (setup != "no drafts")


def test_half_the_flags():
    with pytest.raises(Refused, match="all three of these flags"), serve(*OURS[2:]):
        pass


def test_the_offline_example(tmp_path):
    small = "dtype='float32', enforce_eager=True, max_model_len=2048, max_num_seqs=4, kv_cache_memory_bytes=1 << 29"
    code = examples("docs/vllm.md", "python").replace('350m")', f'350m", {small})')
    (tmp_path / "example.py").write_text(code)
    done = subprocess.run([sys.executable, tmp_path / "example.py"], capture_output=True, text=True)
    assert """{'name': 'get_weather', 'arguments': '{"city": "Oslo"}'}""" in done.stdout, (
        done.stdout + done.stderr
    )
