"""What the servers' adapters share. tests/servers runs it inside each."""

import json
import os
import subprocess
import sys
from random import Random
from types import SimpleNamespace

import pytest

from constrained import ReplySpec, SchemaError, verify_drafts
from constrained.serving.host import Host
from constrained.serving.payload import Payload, is_payload, split
from constrained.serving.stream import TokenStream
from constrained.serving.usage import ReasoningCount

from . import replies, vocabularies, walks
from .support import FORMATS, SEEDS, add_up, allowed, plain, same, tool, tried

TOOLS = [tool("f", a="string")]


@pytest.fixture(scope="module")
def host(granite_tokenizer):
    return Host(granite_tokenizer, "qwen3", len(granite_tokenizer))


def test_a_payload_travels_whole_and_names_no_format():
    payload = Payload([tool("é", n={"maximum": 10**30})], "required", False, None, "<think>")
    text = payload.encode(7)
    body, budget = split(text)
    assert is_payload(text) and (Payload.decode(body), budget) == (payload, 7)
    with pytest.raises(SchemaError, match="format"):
        Payload.decode(body.replace('"prefix"', '"format"'))


@pytest.mark.parametrize(
    ("tail", "prefill", "prefix"),
    [
        ("", None, ""),
        ("<think>\n", None, "<think>\n"),
        ("<think>\n\n</think>\n\n", None, "<think>\n\n</think>\n\n"),
        ("It is", "It is ", "It is"),
        ("It is ", [{"type": "text", "text": "It is "}], "It is "),
        ("<think>\nHm\n</think>\n\n{", "<think>Hm</think>{", "<think></think>\n\n{"),
        ("<think>\nSo far", "<think>\nSo far", "<think>\nSo far"),
        ("鱻" * 300, "鱻" * 300, "鱻" * 300),
    ],
)
def test_the_prefix_is_read_off_the_prompt(host, granite_tokenizer, tail, prefill, prefix):
    prompt = granite_tokenizer.encode(f"Say <think> twice<|end_of_text|>assistant<|end_of_role|>{tail}")
    assert host.prefix([10**9, *prompt], prefill) == prefix
    assert host.prefix(granite_tokenizer.decode(prompt), prefill) == prefix


def forced(host, matcher):
    tokens = allowed(host.compiler, matcher).nonzero()[0].tolist()
    return tokens[0] if len(tokens) == 1 else None


def test_a_budget_forces_the_closer_between_characters(granite_tokenizer):
    host = Host(
        granite_tokenizer, "hunyuan_v3?suffix=:x", len(granite_tokenizer)
    )  # a closer of several tokens
    grammar = host.compile(Payload(TOOLS, prefix="<think:x>").encode())[0]
    matcher, tokens = host.budgeted(grammar.matcher(), 2), granite_tokenizer.encode("a𪚥")
    assert len(tokens) > 3
    for token in tokens:
        assert forced(host, matcher) is None and matcher.accept_token(token)
    closer = granite_tokenizer.encode("</think:x>")
    assert len(closer) > 2
    assert matcher.validate_tokens([*closer[:2], tokens[0]]) == 2 and matcher.simplest(0) is matcher
    for token in closer:
        assert forced(host, matcher) == token and not matcher.accept_token(tokens[0])
        assert matcher.accept_token(token)
    assert matcher.simplest(9) is matcher.matcher and matcher.validate_tokens(tokens * 3) == 3 * len(tokens)
    count = ReasoningCount(SimpleNamespace(grammar=grammar, host=host))
    assert (count.add(tokens), count.add(closer + tokens)) == (len(tokens), len(tokens + closer))
    matcher.rollback(len(closer) + 1)
    assert forced(host, matcher) is None


@pytest.mark.parametrize("format", [*filter(replies.opener, FORMATS)])
def test_under_a_budget_masks_and_tokens_agree_and_reasoning_ends(format):
    tokenizer = vocabularies.byte_level()
    host = Host(tokenizer, format, len(tokenizer))
    for seed in SEEDS[:6]:
        random = Random(seed)
        grammar = host.compile(Payload(TOOLS, prefix=replies.opener(format)).encode())[0]
        matcher = host.budgeted(grammar.matcher(), seed)
        for _ in range(seed + 30):
            mask = allowed(host.compiler, matcher)
            assert (mask == tried(host.compiler, matcher)).all()
            assert (mask == allowed(host.compiler, matcher.simplest(0))).all()
            if not matcher.matcher.is_reasoning:
                break
            assert matcher.accept_token(random.choice(mask.nonzero()[0].tolist()))
        assert not matcher.matcher.is_reasoning


@pytest.mark.parametrize("format", FORMATS)
def test_under_stop_strings_a_stream_is_what_its_text_parses_to(compiler, format):
    """The ids run ahead of the text, and past where the stop string cuts it."""
    for seed in SEEDS:
        random = Random(f"stream {format} {seed}")
        spec, write = walks.request(random, format)
        grammar, text = compiler.compile(spec), write()[0]
        tokens, kept = walks.tokenize(random, compiler, text.encode()), text[: random.randint(0, len(text))]
        stream, deltas, sent = TokenStream(grammar, grammar.stop_token_ids, True), [], 0
        for start in range(0, len(tokens), 3):
            seen = b"".join(map(compiler.token_bytes, tokens[: start + 3])).decode(errors="ignore")
            released = max(sent, min(len(seen) - 4, len(kept)))
            deltas += stream.feed(tokens[start : start + 3], kept[sent:released], False)
            sent = released
        deltas += stream.feed([], kept[sent:], True)
        parser = grammar.parser()
        parser.feed(kept)
        parser.finish(truncated=True)
        assert add_up(deltas) == stream.message and same(plain(stream.message), plain(parser.message))


def test_a_stream_ends_at_the_first_stop_token(compiler):
    grammar = compiler.compile_tools(TOOLS)
    stream, tokens = (
        TokenStream(grammar, grammar.stop_token_ids),
        [*replies.call("qwen3", "f", {"a": ""}).encode()],
    )
    deltas = stream.feed([*tokens, grammar.stop_token_ids[0], *b"more"], "", False) + stream.feed(
        tokens, "", True
    )
    assert add_up(deltas) == stream.message and (stream.finish_reason, stream.message["content"]) == (
        "tool_calls",
        None,
    )


@pytest.mark.parametrize("format", FORMATS)
def test_a_cut_call_never_streams_arguments_that_look_finished(compiler, format):
    grammar = compiler.compile(ReplySpec(format, [tool("f", a={"type": "object"})]))
    tokens = [*replies.reply(format, [("f", {"a": {"b": {}}})]).encode()]
    partial = 0
    for size in range(len(tokens)):
        stream = TokenStream(grammar, grammar.stop_token_ids)
        deltas = [d for i in range(size) for d in stream.feed(tokens[i : i + 1], "", i + 1 == size)]
        for call in add_up(deltas)["tool_calls"][len(stream.message["tool_calls"]) :]:
            partial += 1
            with pytest.raises(json.JSONDecodeError):
                json.loads(call["function"]["arguments"] or "{}")
    assert partial or format == "mistral"  # which holds a call until its id


def test_a_tree_under_a_budget_has_the_masks_of_its_paths():
    tokenizer = vocabularies.byte_level()
    host = Host(tokenizer, "qwen3", len(tokenizer))
    grammar, closer = host.compile(Payload(TOOLS, prefix="<think>").encode())[0], tokenizer.encode("</think>")
    choices, bitmask = [*b"ab\xff", *closer, *host.stops, -1, 10**6], host.compiler.allocate_bitmask(25)
    for seed in range(40):
        random, matcher = Random(seed), host.budgeted(grammar.matcher(), seed % 3)
        tokens = random.choices(choices, k=24)
        parents, paths = [random.randint(-1, index - 1) for index in range(24)], [[]]
        verdict = verify_drafts([matcher], [tokens], [parents])
        verdict.fill_bitmask(bitmask)
        for row, (token, parent) in enumerate(zip(tokens, parents, strict=True), 1):
            paths.append(path := [*paths[parent + 1], token])
            assert verdict.legal[0][row - 1] == (matcher.validate_tokens(path) == len(path))
            if verdict.legal[0][row - 1] and token not in host.stops:
                assert all(map(matcher.accept_token, path))
                matcher.fill_bitmask(bitmask, 0)
                assert (bitmask[row] == bitmask[0]).all()
                matcher.reset()


RANK = """
import hashlib, sys
from random import Random
from constrained import Compiler
from tests import vocabularies, walks
from tests.support import FORMATS

compiler, digests = Compiler(vocabularies.byte_level(), "qwen3"), {}
cases, bitmask = [(format, seed) for format in FORMATS for seed in range(3)], compiler.allocate_bitmask()
for case in Random(sys.argv[1]).sample(cases, len(cases)) * int(sys.argv[1]):
    random, digest = Random(str(case)), hashlib.md5()
    spec, write = walks.request(random, case[0])
    matcher = compiler.compile(spec).matcher(prompt=(text := write()[0]))
    for token in walks.tokenize(random, compiler, text.encode()):
        matcher.fill_bitmask(bitmask)
        digest.update(bitmask.tobytes() + str(matcher.propose(6)).encode())
        assert matcher.accept_token(token)
    digests[case] = digest.hexdigest()
print(*sorted(digests.items()), sep="\\n")
"""


def test_masks_and_drafts_depend_on_neither_hash_seeds_nor_earlier_requests():
    """Each rank of a server runs its own matchers. The second here has also seen every request before."""
    first, second = (
        subprocess.check_output([sys.executable, "-c", RANK, rank], env=os.environ | {"PYTHONHASHSEED": rank})
        for rank in "12"
    )
    assert first.splitlines() == second.splitlines() and len(first.splitlines()) == 3 * len(FORMATS)
