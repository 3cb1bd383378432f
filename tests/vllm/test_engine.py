"""The backend inside vLLM's own StructuredOutputManager, and the checks at start-up. No model runs here."""

from random import Random

import numpy as np
import pytest
from constrained_vllm import seams
from constrained_vllm.config import host
from vllm import SamplingParams
from vllm.sampling_params import StructuredOutputsParams
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

from constrained import ConstrainedError, Matcher
from constrained.serving.payload import Payload

from .. import replies
from ..support import tool
from .replay import admit, configure, is_allowed
from .server import GRAMMAR_DRAFTS, NGRAM_DRAFTS, OURS

TOOLS = [tool("weather", city="string")]


@pytest.fixture(scope="module")
def manager():
    return StructuredOutputManager(
        configure(*OURS, *NGRAM_DRAFTS, "--additional-config.constrained_format", "qwen3")
    )


def start(manager, name, **constraint):
    config, params = (
        manager.vllm_config,
        SamplingParams(structured_outputs=StructuredOutputsParams(**constraint)),
    )
    params.verify(
        config.model_config, config.speculative_config, config.structured_outputs_config, manager.tokenizer
    )
    params.update_from_generation_config({}, manager.tokenizer.eos_token_id)
    return admit(manager, Request(name, [1], params, None))


def test_our_batch_equals_vllms_loop(manager, monkeypatch):
    random, tokenizer, backend = Random(0), manager.tokenizer, manager.backends["constrained"]
    text = replies.reply("qwen3", [("weather", {"city": "Oslo"})], "Hi", "Hm.")
    requests = {
        str(n): start(manager, str(n), grammar=Payload(TOOLS).encode([None, 12][n % 2])) for n in range(6)
    }
    left = {name: [*tokenizer.encode(text), tokenizer.eos_token_id, 5, 5] for name in requests}
    batched = 0
    while any(left.values()):
        drafts = {}
        for name, tokens in left.items():
            draft = [
                token if random.random() < 0.8 else random.randrange(900)
                for token in tokens[: random.randint(0, 3)]
            ]
            drafts[name] = draft + [-1] * random.randint(0, 3 - len(draft))
        batched += backend.batch_bitmask(requests, list(requests), drafts) is not None
        ours = manager.grammar_bitmask(requests, list(requests), drafts).copy()
        with monkeypatch.context() as patch:
            patch.setattr(backend, "batch_bitmask", lambda *args: None)
            theirs = manager.grammar_bitmask(requests, list(requests), drafts)
        reached = [
            request.structured_output_request.grammar.validate_tokens(drafts[name])
            for name, request in requests.items()
        ]
        rows = [4 * index + place for index, tokens in enumerate(reached) for place in range(len(tokens) + 1)]
        assert ours.shape == theirs.shape and np.array_equal(ours[rows], theirs[rows])
        for name, tokens in left.items():
            size = random.randint(1, 4)
            assert manager.accept_tokens(requests[name], tokens[:size])
            del tokens[:size]
    assert batched > 8


def test_a_matcher_that_raises_fails_its_request_alone(manager, monkeypatch):
    requests = {
        name: start(manager, name, grammar=Payload([tool(name)], name).encode()) for name in ("sick", "well")
    }
    sick = requests["sick"].structured_output_request.grammar.matcher
    monkeypatch.setattr(sick._table, "masker", None)
    bitmask = manager.grammar_bitmask(requests, list(requests), {"sick": [1, 2, 3]})
    opener = manager.tokenizer.convert_tokens_to_ids("<tool_call>")
    assert not manager.accept_tokens(requests["sick"], [opener])
    assert 0 < np.unpackbits(bitmask[4].view(np.uint8)).sum() < 1000
    assert is_allowed(manager, requests["well"], opener) and manager.accept_tokens(requests["well"], [opener])


@pytest.mark.parametrize(
    ("constraint", "is_ours"),
    [
        ({"json": {"type": "integer"}}, True),
        ({"json": '{"type": "integer"}'}, True),
        ({"json_object": True}, True),
        ({"json": {"type": "object", "minProperties": 2}}, False),
        ({"regex": "a+"}, False),
        ({"grammar": 'root ::= "a"'}, False),
    ],
)
def test_who_runs_a_bare_constraint(manager, constraint, is_ours):
    grammar = start(manager, "bare", **constraint).structured_output_request.grammar
    assert isinstance(getattr(grammar, "matcher", None), Matcher) == is_ours


def test_the_plugin_is_idle_unless_selected():
    manager = StructuredOutputManager(
        configure("--enable-auto-tool-choice", "--tool-call-parser", "granite4")
    )
    start(manager, "bare", json={"type": "integer"})
    assert list(manager.backends) == ["xgrammar"]


def test_the_format_comes_from_the_model_or_from_a_file(tmp_path):
    assert host(configure(*OURS)).compiler.format == "granite4"
    (path := tmp_path / "mine.ebnf").write_text('reply ::= @content @call("<c>" @name ":" @arguments)?')
    assert host(configure(*OURS, "--additional-config.constrained_format", str(path))).compiler.format == str(
        path
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (OURS[:2], "all three of these flags"),
        (OURS[2:], "all three of these flags"),
        ((*OURS[:2], *OURS[3:]), "all three of these flags"),
        ((*OURS[:4], "hermes"), "all three of these flags"),
        (GRAMMAR_DRAFTS, "needs these flags too"),
        (
            (*OURS, "--additional-config.constrained_format", "qwen33"),
            "did you mean 'qwen3'.*constrained_format",
        ),
        ((*OURS, "--skip-tokenizer-init"), "needs a tokenizer"),
    ],
)
def test_a_half_configured_server_says_what_to_change(flags, message):
    with pytest.raises(ConstrainedError, match=message):
        configure(*flags)


def test_the_rust_front_end_is_refused(monkeypatch):
    monkeypatch.setattr("vllm.envs.VLLM_USE_RUST_FRONTEND", True, raising=False)
    with pytest.raises(ConstrainedError, match="unset VLLM_USE_RUST_FRONTEND"):
        configure(*OURS)


@pytest.mark.parametrize(
    ("replacement", "message"),
    [(None, "_validate_structured_outputs is gone"), (lambda self: 0, "has no structured_outputs_config")],
)
def test_a_name_that_has_moved_stops_only_a_server_of_ours(monkeypatch, replacement, message):
    configure(*OURS)
    monkeypatch.delattr(SamplingParams, "_validate_structured_outputs")
    if replacement:
        monkeypatch.setattr(SamplingParams, "_validate_structured_outputs", replacement, raising=False)
    configure()
    with pytest.raises(ConstrainedError, match=f"{message}.*Install vllm=={seams.TESTED}"):
        configure(*OURS)
