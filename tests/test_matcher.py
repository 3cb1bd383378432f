"""Tokens, bitmasks, caches and threads."""

import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from random import Random

import numpy as np
import pytest
import torch
import xgrammar
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

import constrained
from constrained import ReplySpec, TokenizerError
from constrained.automaton.positions import start
from constrained.automaton.spelling import POOL
from constrained.automaton.states import Automaton
from constrained.grammar.text import whitespace
from constrained.schema.pattern import with_patterns
from constrained.schema.request import checked_tools
from constrained.schema.search import compile_pattern
from constrained.tokens import jit
from constrained.tokens.splits import Splitter
from constrained.tokens.steps import StepTable

from . import replies, vocabularies, walks
from .support import FORMATS, SMALLEST_CACHES, admits, allowed, plain, same, stream, tool, tried

TOOLS = [tool(a="string")]
OPEN_STRING = '<tool_call>\n{"name": "f", "arguments": {"a": "'


def after(grammar, tokens):
    matcher = grammar.matcher()
    assert all(map(matcher.accept_token, tokens))
    return matcher


def test_token_bytes_agree_with_xgrammar(granite, granite_tokenizer, fallback_compiler):
    for compiler, tokenizer in (
        (granite, granite_tokenizer),
        (fallback_compiler, vocabularies.byte_fallback()),
    ):
        expected = xgrammar.TokenizerInfo.from_huggingface(tokenizer).decoded_vocab
        assert list(map(compiler.token_bytes, range(compiler.vocab_size))) == expected


@pytest.mark.parametrize("text", ["Hi <", OPEN_STRING[:-4], OPEN_STRING, OPEN_STRING + "\\u4e"])
def test_masks_equal_brute_force_on_a_real_vocabulary(granite, granite_tokenizer, text):
    tools = [tool("f", [], a={"type": "string", "maxLength": 5}, about="string")]
    matcher = after(granite.compile_tools(tools), granite_tokenizer.encode(text))
    assert allowed(granite, matcher).tolist() == [
        matcher.validate_tokens([t]) == 1 for t in range(granite.vocab_size)
    ]


OPEN = {
    "properties": {"a": {"type": "string"}, "b": {"type": "integer"}, "城": {"const": 1}},
    "required": ["b"],
}


@pytest.mark.parametrize(
    ("schema", "texts"),
    [
        ({"pattern": "data:x"}, ['"', '"da']),  # Any run of characters can come, though each moves on.
        ({"pattern": r"^\S+$"}, ['"']),
        ({"pattern": "^[a-z]{6}-[a-z]$"}, ['"a']),  # Only a short run can.
        ({"pattern": "^[a-zé ]{3,9}$"}, ['"', '"abcde']),
        ({"format": "hostname"}, ['"' + "a" * 50]),
        ({"minLength": 2, "maxLength": 130}, ['"', '"abc']),
        ({"enum": ["a/b", "a\nb", "été", "城市", "한국"]}, ['"', '"a']),
        (OPEN | {"properties": {"a": True, "b": True}}, ['{"x', '{"a": 1, "b": 2, "x', '{"a": 1, "b']),
        (OPEN, ['{"', '{"b": 1, "a']),
    ],
)
def test_short_cuts_in_a_large_vocabulary_change_no_mask(granite, granite_tokenizer, schema, texts):
    grammar = granite.compile_json_schema(
        {"type": "object" if "properties" in schema else "string", **schema}
    )
    for text in texts:
        matcher = grammar.matcher()
        for token in granite_tokenizer.encode(text):
            assert allowed(granite, matcher)[token] and matcher.accept_token(token)
        assert (allowed(granite, matcher) == tried(granite, matcher)).all()


def test_a_long_string_is_counted_though_it_shares_the_masks_of_an_endless_one(granite, granite_tokenizer):
    quote, *words = granite_tokenizer.encode('"' + " ".join(map(str, range(100))))
    for bound in {}, {"maxLength": 200}:
        matcher = after(granite.compile_json_schema({"type": "string", **bound}), [quote])
        taken = [word for word in words if allowed(granite, matcher)[word] and matcher.accept_token(word)]
        assert len(granite_tokenizer.decode(taken)) == bound.get("maxLength", 289)


@pytest.mark.parametrize("format", ["granite4", "qwen3"])
def test_added_tokens_are_text_but_turn_markers_are_banned(granite, granite_tokenizer, format):
    grammar = granite.compile(ReplySpec(format, TOOLS))
    tokens = [
        "<schema>",
        "</tool_call>",
        "<|start_of_role|>",
        "<|end_of_role|>",
        "<|pad|>",
        "<|end_of_text|>",
    ]
    ids = granite_tokenizer.convert_tokens_to_ids(tokens)
    assert allowed(granite, after(grammar, granite_tokenizer.encode(OPEN_STRING)))[ids].tolist() == [
        1,
        1,
        0,
        0,
        0,
        0,
    ]
    assert allowed(granite, grammar.matcher())[ids].tolist() == [1, 1, 0, 0, 0, 1]


def test_ids_without_bytes_are_never_allowed(compiler):
    matcher = compiler.compile(ReplySpec("granite4", TOOLS)).matcher()
    assert not allowed(compiler, matcher)[-5:].any()
    assert not any(
        map(matcher.accept_token, [compiler.vocab_size - 1, compiler.vocab_size, -1, -900, 10**30])
    )
    assert all(map(matcher.accept_token, [np.int32(97), np.int64(97), torch.tensor(97)]))


def test_stop_tokens(compiler):
    grammar = compiler.compile_tools(TOOLS, "required")
    assert [compiler.token_bytes(token) for token in grammar.stop_token_ids] == [b"<|im_end|>", b"<eos>"]
    matcher, stop = grammar.matcher(stop_token_ids=[ord("x")]), ord("x")
    assert all(map(matcher.accept_token, OPEN_STRING.encode()))
    assert not allowed(compiler, matcher)[[stop, *grammar.stop_token_ids]].any()
    assert not matcher.accept_token(stop)
    assert all(map(matcher.accept_token, b'"}}</tool_call>'))
    assert allowed(compiler, matcher)[[stop, *grammar.stop_token_ids]].tolist() == [1, 0, 0]
    assert matcher.accept_token(stop)
    assert matcher.is_terminated
    assert not allowed(compiler, matcher).any()
    assert not matcher.accept_token(stop)
    matcher.rollback(1)
    assert not matcher.is_terminated
    assert allowed(compiler, after(grammar, OPEN_STRING.encode()))[stop]
    with pytest.raises(TokenizerError):
        grammar.matcher([-1])


def test_rollback_and_fork_through_a_run_of_plain_text(granite, granite_tokenizer):
    tokens = granite_tokenizer.encode(f"Some words come first {OPEN_STRING}and some more")
    grammar = granite.compile_tools(TOOLS)
    for _ in range(2):  # The second time the masks are known, and plain tokens take the short way.
        matcher, masks = grammar.matcher(), []
        for token in tokens:
            masks.append(allowed(granite, matcher))
            assert matcher.accept_token(token)
    for count in range(1, len(tokens) + 1):
        fork = matcher.fork()
        fork.rollback(count)
        assert (allowed(granite, fork) == masks[-count]).all()
    for count in -1, len(tokens) + 1:
        with pytest.raises(ValueError, match="can't roll back"):
            matcher.rollback(count)
    assert all(map(matcher.accept_token, granite_tokenizer.encode('"}}</tool_call>')))


def test_bitmasks(compiler):
    matcher = compiler.compile_tools(TOOLS, "required").matcher()
    expected = compiler.allocate_bitmask()
    matcher.fill_bitmask(expected, 0)
    words = expected.shape[1]
    tensor, wide = (
        xgrammar.allocate_token_bitmask(3, compiler.vocab_size),
        np.full((2, words + 2), -1, np.int32),
    )
    matcher.fill_bitmask(tensor, 1)
    matcher.fill_bitmask(wide, 1)
    assert tensor.tolist() == [[-1] * words, expected[0].tolist(), [-1] * words]
    assert wide[1].tolist() == [*expected[0], 0, 0]
    logits = torch.zeros(3, compiler.vocab_size)
    xgrammar.apply_token_bitmask_inplace(logits, tensor)
    assert logits[1].isfinite().tolist() == allowed(compiler, matcher).tolist()
    for bitmask, row in (
        (wide, 2),
        (wide, -1),
        (wide[:, :3], 0),
        (wide.astype(np.int64), 0),
        ([[0] * words], 0),
        (None, 0),
    ):
        with pytest.raises((TypeError, ValueError), match="bitmask"):
            matcher.fill_bitmask(bitmask, row)


def test_a_bare_schema_needs_no_format():
    backend = Tokenizer(models.BPE({f"<0x{byte:02X}>": byte for byte in range(256)}, []))
    compiler = constrained.Compiler(PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<eos>"))
    grammar = compiler.compile_json_schema({"type": "array", "items": {"type": "integer"}})
    assert admits(grammar, b"[1, 2]")
    assert not admits(grammar, b"[1, 2")
    with pytest.raises(constrained.GrammarError, match="fit none of the formats"):
        compiler.compile_tools(TOOLS)


def test_added_spaces_and_a_padding_character_stay_text():
    tokenizer = vocabularies.byte_fallback()
    tokenizer.add_tokens(["▁" * 7])
    tokenizer.pad_token = "!"
    compiler = constrained.Compiler(tokenizer, "qwen3")
    spaces, mark = tokenizer.convert_tokens_to_ids(["▁" * 7, "!"])
    assert compiler.token_bytes(spaces) == b" " * 7
    assert admits(compiler.compile_tools(TOOLS), [spaces, mark])


def test_a_vocabulary_that_cannot_spell_json_is_refused():
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.WordLevel({"a": 0, "?": 1}, "?")))
    for given in tokenizer, "a name":
        with pytest.raises(TokenizerError):
            constrained.Compiler(given, "qwen3")


@pytest.mark.parametrize("format", ["glm47", "qwen3_coder"])
@pytest.mark.parametrize(
    "schema", [{"minLength": 14, "maxLength": 14}, {"pattern": "^x</(arg_value|parameter)></tool_call>$"}]
)
def test_a_raw_value_that_runs_into_its_closer_is_no_dead_end(compiler, format, schema):
    grammar = compiler.compile(ReplySpec(format, [tool(a={"type": "string", **schema})], "required"))
    closer = "</arg_value>" if format == "glm47" else "</parameter>"
    for value in f"xy{closer}", f"x{closer}</tool_call>", f"x{closer}<":
        matcher, data = grammar.matcher(), replies.call(format, "f", {"a": value}).encode()
        data = data[: matcher.validate_tokens(data)]
        for size in range(data.index(b"x"), len(data) + 1):
            assert admits(grammar, data[:size] + walks.way_out(Random(0), after(grammar, data[:size])))


def masks_along(compiler, seed):
    random = Random(seed)
    spec, write = walks.request(random, FORMATS[seed % len(FORMATS)])
    text, expected = write()
    grammar, masks = compiler.compile(spec), []
    matcher = grammar.matcher()
    for token in walks.tokenize(random, compiler, text.encode()):
        masks.append(allowed(compiler, matcher).tobytes())
        assert matcher.accept_token(token)
    assert same(plain(stream(grammar.parser(), [text])), expected)
    return masks


@pytest.mark.parametrize("is_tiny", [False, True])
def test_neither_threads_nor_eviction_change_an_answer(compiler, monkeypatch, is_tiny):
    expected = [masks_along(compiler, seed) for seed in range(16)]
    fresh = constrained.Compiler(vocabularies.byte_level(), "qwen3", compiler.vocab_size)
    if is_tiny:
        for cache, size in *SMALLEST_CACHES, (fresh._grammars, 0):
            monkeypatch.setattr(cache, "max_bytes", size)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(lambda index: masks_along(fresh, index // 2), range(32)))
    finally:
        sys.setswitchinterval(interval)
    assert found[::2] == found[1::2] == expected


@pytest.mark.parametrize("budget", [3000, 1 << 20])
def test_an_evicted_grammar_is_freed(compiler, monkeypatch, budget):
    """States and steps are hidden from the garbage collector, so a cycle among them would stay for ever."""
    for cache, size in (compiler._grammars, 0), (Automaton, budget), (StepTable, budget):
        monkeypatch.setattr(cache, "max_bytes", size)
    automata, build = [], Automaton.__init__
    monkeypatch.setattr(
        Automaton,
        "__init__",
        lambda self, request: automata.append(weakref.ref(self)) or build(self, request),
    )
    for seed in range(100, 116):
        masks_along(compiler, seed)
    gc.collect()
    assert len(automata) == 16
    assert not any(reference() for reference in automata)


def test_no_request_waits_for_the_compiler(compiler):
    assert len(jit._dispatchers) > 10
    for kernel in jit._dispatchers:
        with pytest.raises(TypeError, match="No matching definition"):
            kernel(*[None] * kernel.py_func.__code__.co_argcount)


def test_patterns_are_kept_within_the_budgets(monkeypatch):
    """A short pattern can have a large automaton, so each cache that holds one must count it."""
    compiler = constrained.Compiler(vocabularies.byte_level(), "qwen3_coder")
    for cache in checked_tools, compiler._grammars, with_patterns, POOL, Splitter:
        monkeypatch.setattr(cache, "max_bytes", 1 << 20)
    patterns = []
    for number in range(30):
        source = f"^x{number}([a-cf-hk-m0-35-7]-){{300}}$"
        grammar = compiler.compile(ReplySpec("qwen3_coder", [tool(a={"type": "string", "pattern": source})]))
        allowed(compiler, after(grammar, f"<tool_call>\n<function=f>\n<parameter=a>\nx{number}".encode()))
        patterns.append(weakref.ref(compile_pattern(source)[0]))
    gc.collect()
    assert sum(pattern() is not None for pattern in patterns) < 10


def test_printing_and_parsing_load_neither_torch_nor_numba():
    code = (
        "import sys, constrained.cli; spec = constrained.ReplySpec('qwen3', [{'name': 'f'}]); spec.to_ebnf();"
        "constrained.parse('Hi', format='qwen3'); print({'torch', 'numba', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("format", ["granite4", "glm47"])
def test_masks_over_many_words_that_begin_alike(compiler, format):
    random = Random(0)
    members = sorted(
        {
            "".join(random.choices(["a", "b", "ab", "城", "市", '"', "é"], k=random.randint(0, 5)))
            for _ in range(400)
        }
    )
    grammar = compiler.compile(ReplySpec(format, [tool(a={"enum": members})], "required"))
    for member in random.sample(members, 4):
        matcher = grammar.matcher()
        for byte in replies.call(format, "f", {"a": member}).encode():
            assert allowed(compiler, matcher).tolist() == [
                matcher.validate_tokens([t]) == 1 for t in range(compiler.vocab_size)
            ]
            assert matcher.accept_token(byte)


def test_a_token_that_two_nodes_of_a_frontier_lead_to_is_listed_once():
    """A lexeme can be left at several places of one token."""
    splitter = Splitter([b" ", b"  ", b"   ", *[b""] * 1000])
    split = splitter.split(splitter.frontier([1, 2]), start(whitespace()))
    assert split.ids.tolist() == [1, 2]
