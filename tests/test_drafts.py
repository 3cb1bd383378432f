"""Batched verification, held to accepting one token at a time; and what the grammar proposes."""

import json
from random import Random

import numpy as np
import pytest
import torch

import constrained
from constrained import ReplySpec, verify_drafts

from . import replies, vocabularies, walks
from .support import FORMATS, SEEDS, add_up, allowed, plain, same, stream, tool

STALE = 0x55555555


def unpacked(compiler, verdict):
    bitmask = compiler.allocate_bitmask(len(verdict.masks))
    bitmask[:] = STALE  # as a server's is, left from the step before
    verdict.fill_bitmask(bitmask)
    return np.unpackbits(bitmask.view(np.uint8), axis=1, bitorder="little")[:, : compiler.vocab_size].astype(
        bool
    )


class Request:
    """A reply under way. `reference` is a matcher of a grammar of its own, that never meets a draft."""

    def __init__(self, random, compiler, format):
        self.random, self.compiler = random, compiler
        spec, write = walks.request(random, format)
        self.text, _ = write()
        self.grammar = compiler.compile(spec)
        self.stop = self.grammar.stop_token_ids[0]
        self.left = [*walks.tokenize(random, compiler, self.text.encode()), self.stop]
        self.matcher, self.parser, self.deltas = self.grammar.matcher(), self.grammar.parser(), []
        self.reference = constrained.Grammar(compiler, self.grammar._format, self.grammar._machine).matcher()

    def draft(self, is_tree):
        """Mostly the reply's own tokens, so that drafts cross the ends of things and run past the stop."""
        random, tokens, parents, depths = self.random, [], [], {-1: 0}
        legal = np.flatnonzero(allowed(self.compiler, self.reference)).tolist() or [self.stop]
        for index in range(random.randint(0, 14 if is_tree else 7)):
            parent = random.choice([index - 1, random.randrange(-1, index)]) if is_tree else index - 1
            wrong = [-1, self.stop, random.choice(legal), random.randrange(self.compiler.vocab_size + 50)]
            own = self.left[depths[parent] :][:1]
            tokens.append(own[0] if own and random.random() < 0.85 else random.choice(wrong))
            parents.append(parent)
            depths[index] = depths[parent] + 1
        return tokens, parents

    def expected(self, tokens, parents):
        places = [self.reference]
        for token, parent in zip(tokens, parents, strict=True):
            fork = places[parent + 1] and places[parent + 1].fork()
            places.append(fork if fork and fork.accept_token(token) else None)
        everything, untouched = (np.arange(self.compiler.vocab_size) % step == 0 for step in (1, 2))
        masks = [
            untouched if not m else everything if m.is_terminated else allowed(self.compiler, m)
            for m in places
        ]
        return masks, [place is not None for place in places[1:]]

    def advance(self):
        taken, self.left = self.left[: (size := self.random.randint(1, 6))], self.left[size:]
        assert all(
            matcher.accept_token(token) for token in taken for matcher in (self.matcher, self.reference)
        )
        data = b"".join(self.compiler.token_bytes(token) for token in taken if token != self.stop)
        if taken:
            self.deltas += self.parser.feed(data) + ([] if self.left else self.parser.finish())


@pytest.mark.parametrize("is_tree", [False, True], ids=["chains", "trees"])
@pytest.mark.parametrize("format", FORMATS)
def test_a_batch_equals_one_token_at_a_time(any_compiler, format, is_tree):
    seen = set()
    for seed in SEEDS[: len(SEEDS) // 5]:
        random = Random(f"verify {format} {seed} {is_tree}")
        batch = [Request(random, any_compiler, format) for _ in range(4)]
        while any(request.left for request in batch):
            drafts, parents = zip(*(request.draft(is_tree) for request in batch), strict=True)
            verdict = verify_drafts(
                [request.matcher for request in batch], drafts, parents if is_tree else None
            )
            masks, legal = zip(*map(Request.expected, batch, drafts, parents), strict=True)
            assert verdict.legal == list(legal)
            assert (unpacked(any_compiler, verdict) == np.concatenate(masks)).all()
            for request, tokens, flags in zip(batch, drafts, legal, strict=True):
                seen.update((token == request.stop, flag) for token, flag in zip(tokens, flags, strict=True))
                request.advance()  # which fails if verifying moved the matcher
        for request in batch:
            assert request.matcher.is_terminated
            assert add_up(request.deltas) == request.parser.message
            assert same(
                plain(request.parser.message), plain(stream(request.grammar.parser(), [request.text]))
            )
    assert len(seen) == 4


def test_arrays_tensors_and_requests_without_a_grammar(compiler):
    matcher = compiler.compile_json_schema({"type": "integer", "minimum": 12, "maximum": 12}).matcher()
    drafts, parents = [[*b"132"], [7, -1, 7]], [[-1, 0, 0], [-1, 0, 1]]
    for given in (list, np.array, torch.tensor, lambda rows: list(torch.tensor(rows))):
        verdict = verify_drafts([matcher, None], given(drafts), given(parents))
        assert verdict.legal == [[True, False, True], [True, False, False]]
        masks = unpacked(compiler, verdict)
        assert masks[3].nonzero()[0].tolist() == matcher.stop_token_ids
        assert masks[4:6].all()
    assert verify_drafts([], []).legal == []


def test_a_verdict_fills_only_its_rows(compiler):
    matcher = compiler.compile_json_schema({"enum": [12]}).matcher()
    bitmask = torch.full((4, compiler.allocate_bitmask().shape[1] + 3), 9, dtype=torch.int32)
    verify_drafts([matcher], [[*b"1"]]).fill_bitmask(bitmask, 1)
    assert (bitmask[[0, 3]] == 9).all() and not bitmask[1:3, -3:].any()
    assert bitmask[1:3, 1].tolist() == [1 << ord("1") - 32, 1 << ord("2") - 32]


@pytest.mark.parametrize(
    ("drafts", "parents", "message"),
    [
        ([[1], [2]], None, "each of the 1 matchers"),
        ([[1, 2]], [[-1]], "2 draft tokens has 1 parents"),
        ([[1, 2]], [[1, -1]], "parent of draft token 0 is 1"),
        ([[1, 2]], [[-1, -2]], "parent of draft token 1 is -2"),
    ],
)
def test_drafts_of_the_wrong_shape(compiler, drafts, parents, message):
    with pytest.raises(ValueError, match=message):
        verify_drafts([compiler.compile_tools([tool()]).matcher()], drafts, parents)


@pytest.mark.parametrize(("shape", "message"), [((1, 100), "no room for 2"), ((2, 3), "too short")])
def test_a_bitmask_that_is_too_small(compiler, shape, message):
    verdict = verify_drafts([compiler.compile_tools([tool()]).matcher()], [[1]])
    with pytest.raises(ValueError, match=message):
        verdict.fill_bitmask(np.zeros(shape, np.int32))


@pytest.mark.parametrize("format", FORMATS)
def test_proposals_are_legal_anywhere_and_change_nothing(any_compiler, format):
    proposed = 0
    for seed in SEEDS:
        random = Random(f"propose {format} {seed}")
        spec, write = walks.request(random, format)
        grammar = any_compiler.compile(spec)
        prompt = f"{json.dumps(spec.tools)} {write()[0]}<|im_end|>Do 'it', 12 or -3.5 times. {write()[0]}"
        for walker, tokens in walks.wander(random, grammar, write()[0], 15):
            if random.random() < 0.3:
                matcher, count = (
                    grammar.matcher(prompt=prompt * (seed % 3 > 0)),
                    random.choice([0, 1, 5, 200]),
                )
                assert all(map(matcher.accept_token, tokens))
                draft = matcher.propose(count)
                assert len(draft) <= count and draft == matcher.fork().propose(count)
                assert (allowed(any_compiler, matcher) == allowed(any_compiler, walker)).all()
                assert all(map(matcher.accept_token, draft))
                matcher.rollback(len(draft))
                assert matcher.propose(count) == draft
                proposed += len(draft)
    assert proposed > 20 * len(SEEDS)


TOOLS = [
    tool("convert_money", amount="number"),
    tool(
        "get_weather",
        ["town", "days"],
        town="string",
        hourly="boolean",
        days="integer",
        unit={"enum": ["celsius", "kelvin"]},
    ),
]


@pytest.mark.parametrize("format", FORMATS)
def test_a_whole_call_is_guessed_as_the_template_and_the_tokenizer_write_it(
    granite, granite_tokenizer, format
):
    question = "What is the weather in São Paulo for 1234 days? Use kelvin as the unit."
    prompt = granite_tokenizer.apply_chat_template(
        [{"role": "user", "content": question}], tools=TOOLS, add_generation_prompt=True, tokenize=False
    )
    text = replies.reply(format, [("get_weather", {"town": "São Paulo", "days": 1234, "unit": "kelvin"})])
    # What no draft can know: an id, a count from 1, the kind of quotes, whitespace after content, a header's order.
    text = (
        text.replace(', "id": "abcDE0000"', "")
        .replace('index="1"', 'index="0"')
        .replace("'", '"')
        .lstrip("\n")
    )
    text = text.replace(
        "<|channel|>commentary to=functions.get_weather", " to=functions.get_weather<|channel|>commentary"
    )
    prefix = "<|open|>response<|sep|>" * (format == "kimi_k3")
    tokens = granite_tokenizer.encode(text.removeprefix(prefix) + "\n" * (format == "ernie45"))
    for given in prompt, granite_tokenizer.encode(prompt):
        matcher = granite.compile(ReplySpec(format, TOOLS, prefix=prefix)).matcher(prompt=given)
        for done, token in enumerate(tokens):
            assert matcher.propose(200) == tokens[done:], granite_tokenizer.decode(tokens[:done])
            assert matcher.accept_token(token)
        assert matcher.propose(5) == []


def guessed(granite, tokenizer, schema, written, prompt="", count=100):
    matcher = granite.compile_json_schema(schema).matcher(prompt=prompt)
    assert all(map(matcher.accept_token, tokenizer.encode(written)))
    return tokenizer.decode(matcher.propose(count))


STRING = {"type": "string"}
CODE = 'def greet(name):\n    print("Hello, " + name)\n    return len(name) * 2  # twice\n'


@pytest.mark.parametrize(
    ("schema", "written", "prompt", "rest"),
    [
        ({"const": {"b": [1, "é\n"], "a": None}}, "", "", '{"b": [1, "é\\n"], "a": null}'),
        (
            tool("f", ["z", "b"], z={"const": 1}, a=STRING, b=STRING)["function"]["parameters"],
            "",
            "",
            '{"z": 1, "b": "',
        ),
        (
            tool(a=STRING, b={"const": 1}, c={"const": 2})["function"]["parameters"],
            '{"a":"x","',
            "",
            'b":1,"c":2}',
        ),
        ({"type": "string", "pattern": r"^TICKET-\d+$"}, "", "", '"TICKET-'),
        (STRING, '"the Gre', "Tell me of the Great Barrier Reef today", 'at Barrier Reef"'),
        (STRING, '"nowhere in the prompt', "", '"'),
        (STRING, '"A long text that the prompt has nothing like', "", ""),
        (STRING, json.dumps(CODE)[:45], f"Fix this:\n{CODE}", json.dumps(CODE)[45:-1]),
        ({"type": "array", "items": {"type": "integer"}}, "[", "Add 3, 14 and 1,500 up", "3, 14, 1500]"),
    ],
    ids=[
        "forced",
        "required keys",
        "compact JSON",
        "a pattern",
        "a phrase",
        "closing",
        "no idea",
        "a copy",
        "a list",
    ],
)
def test_guesses(granite, granite_tokenizer, schema, written, prompt, rest):
    assert guessed(granite, granite_tokenizer, schema, written, prompt) == rest


def test_a_proposal_after_an_unusual_spelling_is_the_tokenizers_for_the_rest(granite, granite_tokenizer):
    matcher = granite.compile_json_schema({"const": "international waters"}).matcher()
    assert all(matcher.accept_token(granite_tokenizer.convert_tokens_to_ids(letter)) for letter in '"int')
    assert matcher.propose(9) == granite_tokenizer.encode('ernational waters"')


def test_a_tokenizer_that_adds_a_space_and_pads():
    tokenizer = vocabularies.byte_fallback()
    compiler = constrained.Compiler(tokenizer)
    tokenizer(["a"], padding="max_length", max_length=64, padding_side="left")
    draft = compiler.compile_json_schema({"const": {"a b": "é"}}).matcher().propose(50)
    assert b"".join(map(compiler.token_bytes, draft)).decode() == '{"a b": "é"}'


def test_reasoning_is_not_guessed_to_end(compiler):
    matcher = compiler.compile(ReplySpec("qwen3", [tool()], prefix="<think>")).matcher()
    assert matcher.propose(9) == []


@pytest.mark.parametrize(
    "schema", [{"const": "word " * 200_000}, {"type": "array", "items": {"const": 1}, "minItems": 10**9}]
)
def test_a_proposal_is_bounded_however_much_is_forced(granite, schema):
    assert 1000 < len(granite.compile_json_schema(schema).matcher().propose(10**12)) < 10_000
