"""Masks over real vocabularies of other kinds than Granite's, through the tokenizers that users hold."""

import re
from functools import cache

import pytest
import torch
from transformers import AutoTokenizer, MistralCommonBackend, MistralConfig, MistralForCausalLM

import constrained
from constrained.tokens.vocabulary import Vocabulary

from . import makers, replies
from .support import admits, allowed, plain, same, stream, tool, tried

FORMATS = {
    "tekken": ["mistral_args", "glm47"],
    "sentencepiece": ["mistral", "gemma4"],
    "llama3": ["llama_json", "minimax_m3"],
    "llama4": ["pythonic", "qwen3"],
}
PAIRS = [(name, format) for name, formats in FORMATS.items() for format in formats]

PROPERTIES = {
    "city": "string",
    "notes": {"type": "array", "items": {"type": "string", "maxLength": 12}},
    "days": {"type": "integer", "minimum": 1, "maximum": 365},
    "unit": {"enum": ["celsius", "centigrade", "kelvin"]},
}
TOOLS = [tool("get_weather", **PROPERTIES), tool("get_wealth")]
ARGUMENTS = {"city": "São Paulo 🦜 城市", "notes": ["dry\nwindy"], "days": 36, "unit": "celsius"}
PROSE = "It is 21 °C in 東京 🦜, so\n\n    wear <b>less</b>."
# What a call has just written at each place, as a pattern over its bytes.
PLACES = {
    "inside a marker": rb"^..",
    "a name": rb"get_wea",
    "a key": rb"weather.*?ci",
    "a string": rb"Paulo",
    "half a character": "🦜".encode()[:2],
    "an escape": rb"dry.",
    "a number": rb"days.*?3",
    "an enum": rb"unit.*?ce",
    "the end": rb".*",
}


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    """Gives a vocabulary's tokenizer and its tokens' true bytes."""

    @cache
    def load(name):
        if name.startswith("llama"):
            return makers.llama(name.removeprefix("llama"))
        folder = tmp_path_factory.mktemp(name)
        texts = makers.write_tekken(folder) if name == "tekken" else makers.write_sentencepiece(folder)
        return MistralCommonBackend.from_pretrained(folder), texts

    return load


@pytest.fixture(scope="module")
def compiler_of(load):
    return cache(lambda name: constrained.Compiler(load(name)[0], FORMATS[name][0]))


def differences(compiler, texts):
    assert compiler.vocab_size == len(texts)
    return [(token, text) for token, text in enumerate(texts) if compiler.token_bytes(token) != text]


@pytest.mark.parametrize("name", FORMATS)
def test_the_format_is_detected(load, name):
    """Mistral's by what they render, and Llama's, which come without a template, by their markers."""
    assert constrained.Compiler(load(name)[0], "auto").format == FORMATS[name][0]


@pytest.mark.parametrize("name", FORMATS)
def test_every_token_has_its_makers_bytes(load, compiler_of, name):
    assert not differences(compiler_of(name), load(name)[1])


@pytest.mark.parametrize(("name", "format"), PAIRS)
def test_masks_equal_brute_force(load, compiler_of, name, format):
    compiler, texts = compiler_of(name), load(name)[1]
    grammar = compiler.compile(constrained.ReplySpec(format, TOOLS))
    call = replies.reply(format, [("get_weather", ARGUMENTS)]).encode()
    starts = {place: call[: re.search(pattern, call, re.DOTALL).end()] for place, pattern in PLACES.items()}
    byte_tokens = {text[0]: token for token, text in enumerate(texts) if len(text) == 1}
    for place, start in {"prose": PROSE.encode(), **starts}.items():
        matcher = grammar.matcher()
        assert all(matcher.accept_token(byte_tokens[byte]) for byte in start), place
        expected = tried(
            compiler, matcher
        )  # First, since a matcher takes short cuts by a mask that it knows.
        wrong = (allowed(compiler, matcher) != expected).nonzero()[0]
        assert expected.any(), place
        assert not [texts[token] for token in wrong], place


@pytest.mark.parametrize(("name", "format"), PAIRS)
def test_the_tokenizers_own_spelling_is_admitted_and_parses(load, compiler_of, name, format):
    compiler, texts = compiler_of(name), load(name)[1]
    grammar = compiler.compile(constrained.ReplySpec(format, TOOLS))
    for pairs, content in ([("get_weather", ARGUMENTS)], None), ([], PROSE):
        text = replies.reply(format, pairs, content).encode()
        tokens = compiler._vocabulary.encode(b"", text)
        assert b"".join(texts[token] for token in tokens) == text
        assert admits(grammar, tokens)
        message = plain(stream(grammar.parser(), map(compiler.token_bytes, tokens)))
        calls = [{"name": called, "arguments": arguments} for called, arguments in pairs]
        assert same(message, {"reasoning": None, "content": content, "tool_calls": calls})


@pytest.mark.parametrize("name", ["tekken", "sentencepiece"])
def test_a_reply_is_spelled_as_its_maker_spells_it_in_a_conversation(load, compiler_of, name):
    tokenizer, texts = load(name)
    function = {"name": "get_weather", "arguments": ARGUMENTS}
    turn = {
        "role": "assistant",
        "tool_calls": [{"type": "function", "id": "abcdefghi", "function": function}],
    }
    tokens = tokenizer.apply_chat_template(
        [{"role": "user", "content": PROSE}, turn], continue_final_message=True, return_dict=False
    )
    pieces, vocabulary = [texts[token] for token in tokens], compiler_of(name)._vocabulary
    assert b"[TOOL_CALLS]" in pieces
    assert vocabulary.encode(b"", b"".join(pieces)) == tokens
    for cut in range(pieces.index(b"[TOOL_CALLS]"), pieces.index(b"[TOOL_CALLS]") + 8):  # as a draft is
        assert vocabulary.encode(b"".join(pieces[cut - 3 : cut]), b"".join(pieces[cut:])) == tokens[cut:]


@pytest.mark.parametrize(
    ("name", "controls"),
    [
        ("tekken", ["[TOOL_CALLS]", "[ARGS]", "[THINK]", "[/THINK]"]),
        ("sentencepiece", ["[TOOL_CALLS]"]),
        ("llama3", ["<|python_tag|>"]),
        ("llama4", ["<|python_start|>", "<|python_end|>"]),
    ],
)
def test_a_control_token_is_its_text(load, compiler_of, name, controls):
    vocabulary, texts = compiler_of(name)._vocabulary, load(name)[1]
    for control in controls:
        token = texts.index(control.encode())
        assert vocabulary.added[control] == token and control in vocabulary.special
        assert vocabulary.encode(b"", control.encode()) == [token]
        assert vocabulary.encode(b"so", f"{control}a".encode())[0] == token
        assert vocabulary.join(vocabulary.encode(b"", f"a{control}b".encode())) == f"a{control}b".encode()


@pytest.mark.parametrize("name", ["tekken", "sentencepiece"])
def test_turn_markers_are_never_allowed_and_eos_stops(load, compiler_of, name):
    compiler, texts = compiler_of(name), load(name)[1]
    grammar = compiler.compile_tools(TOOLS)
    mask = allowed(compiler, grammar.matcher())
    assert grammar.stop_token_ids == [texts.index(b"</s>")]
    assert not mask[[texts.index(marker) for marker in (b"<unk>", b"<s>", b"[INST]", b"[/INST]")]].any()


@pytest.mark.parametrize("name", ["tekken", "sentencepiece"])
def test_logits_may_be_wider_or_narrower_than_the_vocabulary(load, name):
    tokenizer, texts = load(name)
    assert Vocabulary(tokenizer, len(texts) + 3).texts == [*texts, b"", b"", b""]
    assert Vocabulary(tokenizer, len(texts) - 3).texts == texts[:-3]


def test_tekken_converted_to_a_fast_tokenizer_is_the_same_vocabulary(tmp_path, compiler_of):
    texts = makers.write_tekken(tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path, mistral_format=False)
    converted, native = Vocabulary(tokenizer, None), compiler_of("tekken")._vocabulary
    text = f"[THINK]{PROSE}[/THINK][TOOL_CALLS]_f[ARGS]{replies.dumps(ARGUMENTS)}".encode()
    assert tokenizer.backend_tokenizer
    assert converted.texts == texts
    assert (converted.added, converted.special) == (native.added, native.special)
    assert converted.encode(b"", text) == native.encode(b"", text)


def test_generate_takes_a_makers_tokenizer(load):
    """The weights are random, so only the masks can have made the call."""
    tokenizer, texts = load("sentencepiece")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config = MistralConfig(vocab_size=len(texts), num_attention_heads=2, num_key_value_heads=2, **sizes)
    messages, tools = [{"role": "user", "content": "Hi"}], [tool("get_wealth")]
    reply = constrained.generate(
        MistralForCausalLM(config), tokenizer, messages, tools, tool_choice="get_wealth"
    )
    [call] = reply.message["tool_calls"]
    assert call["function"]["name"] == "get_wealth" and re.fullmatch("[a-zA-Z0-9]{9}", call["id"])
