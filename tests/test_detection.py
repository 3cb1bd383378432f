"""Finding the format, the stop tokens and the prefix from a tokenizer."""

import json

import pytest

import constrained
from constrained import GrammarError, ReplySpec
from constrained.detect import Evidence
from constrained.grammar.format import builtin_formats, load_format
from constrained.tokens.vocabulary import Vocabulary

from . import replies, vocabularies
from .support import FORMATS, tool

# Where templates render alike, these tell the families apart.
ROLES = {
    "glm47": ("<|assistant|>", "<|observation|>"),
    "glm45": ("<|assistant|>", "<|observation|>"),
    "granite4": ("<|start_of_role|>", "<|end_of_text|>"),
    "ernie45_vl": ("<|begin_of_sentence|>", "</s>"),
}


def writing(format, change=lambda text: text, end=None):
    """A tokenizer whose template is a Python function, as some makers' are."""
    start, stop = ROLES.get(format, ("<|im_start|>", "<|im_end|>"))
    family, tokenizer = replies.FAMILIES[format], vocabularies.byte_level()
    tokenizer.add_special_tokens({"extra_special_tokens": [end or stop]})

    def turn(message):
        if message["role"] != "assistant":
            return message["content"]
        functions = [call["function"] for call in message.get("tool_calls", ())][: family.most_calls]
        calls = [(function["name"], dict(function["arguments"])) for function in functions]
        return change(
            replies.reply(format, calls, message["content"], family.thought and message.get("thinking"))
        )

    def apply(messages, add_generation_prompt=False, **options):
        return (
            "".join(start + turn(message) + (end or stop) for message in messages)
            + start * add_generation_prompt
        )

    tokenizer.apply_chat_template = apply
    return tokenizer


def detect(tokenizer):
    return str(Evidence(tokenizer, Vocabulary(tokenizer, None)).format())


@pytest.mark.parametrize("format", FORMATS)
def test_auto_finds_each_format(format):
    assert detect(writing(format)) == format


def test_auto_on_a_real_tokenizer(granite):
    assert granite.format == "granite4"


@pytest.mark.parametrize(
    ("format", "old", "new", "message"),
    [
        ("qwen3", '"arguments"', '"input"', r"fit none of the formats .*qwen3.* column 25: unexpected 'i'"),
        (
            "glm47",
            "<arg_value>",
            "<arg_value>\n",
            r"reads furthest: .* 'probe_key' reads as '\\nprobe value'",
        ),
    ],
)
def test_auto_does_not_guess(format, old, new, message):
    """The markers are a known family's, but the call is written in a way that no format reads back."""
    with pytest.raises(GrammarError, match=rf"(?s){message}.*name a format, or write a grammar file"):
        constrained.Compiler(writing(format, lambda text: text.replace(old, new)), "auto")


@pytest.mark.parametrize(
    ("added", "outcome"),
    [
        (["<|open|>", "<|close|>", "<|sep|>"], "kimi_k3"),
        (["[TOOL_CALLS]"], "mistral"),
        (["[TOOL_CALLS]", "[ARGS]"], "mistral_args"),
        (["<｜tool▁calls▁begin｜>"], "fits the formats deepseek_v3, deepseek_v31 alike"),
        ([], "no chat template writes a call, and the markers fit none of the formats cohere, "),
    ],
)
def test_without_a_template_the_markers_decide(added, outcome, monkeypatch):
    monkeypatch.setattr(vocabularies, "MARKERS", [])
    tokenizer = vocabularies.byte_level(added=added)
    if outcome in FORMATS:
        assert detect(tokenizer) == outcome
    else:
        with pytest.raises(GrammarError, match=outcome):
            detect(tokenizer)


def test_the_token_that_ends_the_templates_turns_stops_a_reply():
    tokenizer = writing("seed_oss", end="<|own_end|>")
    stops = constrained.Compiler(tokenizer, "auto").compile_tools([tool()]).stop_token_ids
    assert tokenizer.convert_ids_to_tokens(stops) == ["<eos>", "<|own_end|>"]


SERVERS_NAMES = {
    "glm47": "flint",
    "glm45": "glm",
    "qwen3": "hermes qwen3_json qwen qwen25",
    "qwen3_coder": "qwen3_xml nanbeige",
    "hunyuan_v3": "hy_v3 hunyuan",
    "deepseek_v3": "deepseekv3",
    "deepseek_v31": "deepseekv31",
    "deepseek_v32": "deepseekv32",
    "deepseek_v4": "deepseekv4",
    "minimax_m2": "minimax-m2",
    "minimax_m3": "minimax-m3",
    "harmony": "openai gpt-oss",
    "llama_json": "llama3_json llama4_json llama3",
    "pythonic": "llama4_pythonic",
    "cohere": "cohere_command3 cohere_command4",
}


def test_the_servers_parser_names_are_format_names():
    for format, names in SERVERS_NAMES.items():
        for name in names.split():
            [call] = constrained.parse(replies.reply(format, [("f", {"a": 1})]), [tool(a="int")], name)[
                "tool_calls"
            ]
            assert json.loads(call["function"]["arguments"]) == {"a": 1}
            assert load_format(name) is load_format(format)
    assert str(load_format("hy_v3?suffix=:x")) == "hunyuan_v3?suffix=:x"


@pytest.mark.parametrize("format", ["mistral", "mistral_args"])
def test_a_name_of_two_formats_is_settled_by_the_template(format):
    compiler = constrained.Compiler(writing(format), "mistral")
    assert compiler.format == format
    assert (
        compiler.compile(ReplySpec("mistral", [tool()])).to_ebnf() == ReplySpec("mistral", [tool()]).to_ebnf()
    )


def test_a_typical_file_is_short():
    assert max(len(path.read_text(encoding="utf-8").splitlines()) for path in builtin_formats().values()) < 25


@pytest.mark.parametrize(
    ("format", "ending", "prefix"),
    [
        ("qwen3", "", None),
        ("qwen3", "<think>\n", None),
        ("qwen3", "<think>\n\n</think>\n\n", None),
        ("qwen3", "<think>Hm</think>\n", "<think></think>\n"),
        ("glm47", "</think>", None),
        ("granite4", "", None),
        ("gemma4", "<|channel>thought\n", None),
        ("kimi_k3", "<|open|>response<|sep|>", None),
        ("cohere", "<|START_THINKING|><|END_THINKING|><|START_TEXT|>", None),
        ("harmony", "<|end|><|start|>assistant", ""),
        ("harmony", "<|end|><|start|>assistant<|channel|>final<|message|>", "<|channel|>final<|message|>"),
    ],
)
def test_the_prefix_is_read_off_the_prompt(format, ending, prefix):
    found = load_format(format).prefix_of(f"user: is <think> a tag?<|eot|>assistant\n{ending}")
    assert found == (ending if prefix is None else prefix)
