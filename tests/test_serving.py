"""What the servers' adapters share. tests/vllm runs it inside a server."""

from random import Random

import pytest

from constrained import SchemaError
from constrained.serving.host import Host
from constrained.serving.payload import Payload, is_payload, split
from constrained.serving.stream import TokenStream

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


def forced(host, matcher):
    tokens = allowed(host.compiler, matcher).nonzero()[0].tolist()
    return host.text(tokens) if len(tokens) == 1 else None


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
    assert matcher.validate_tokens([*closer[:2], tokens[0]]) == 2 and not matcher.is_idle(0)
    for token in closer:
        assert forced(host, matcher) == host.text([token]) and not matcher.accept_token(tokens[0])
        assert matcher.accept_token(token)
    assert matcher.is_idle(9) and matcher.validate_tokens(tokens * 3) == 3 * len(tokens)
    assert host.reasoning_tokens(grammar, tokens + closer + tokens) == len(tokens + closer)
    matcher.rollback(len(closer) + 1)
    assert forced(host, matcher) is None


@pytest.mark.parametrize("format", sorted(set(FORMATS) - {"granite4"}))
def test_under_a_budget_masks_and_tokens_agree_and_reasoning_ends(format):
    tokenizer = vocabularies.byte_level()
    host = Host(tokenizer, format, len(tokenizer))
    for seed in SEEDS[:6]:
        random = Random(seed)
        matcher = host.budgeted(host.compile(Payload(TOOLS, prefix="<think>").encode())[0].matcher(), seed)
        for _ in range(seed + 30):
            mask = allowed(host.compiler, matcher)
            assert (mask == tried(host.compiler, matcher)).all()
            assert not matcher.is_idle(0) or (mask == allowed(host.compiler, matcher.matcher)).all()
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
