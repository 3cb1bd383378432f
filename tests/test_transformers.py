"""The logits processor: under a tiny random model for the mechanics, and under Granite for real."""

import pytest
import torch
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

from constrained import LogitsProcessor, ReplySpec

from .support import GRANITE, allowed, plain, stream, tool

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def tiny_model(compiler, seed=0):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=compiler.vocab_size + 40, **sizes)).eval()


def grammar_for(compiler, name):
    """Every reply is short: one call with short values, and at most some runs of whitespace."""
    declared = tool(name, a={"enum": ["x", "é"]}, n={"type": "integer", "minimum": 1, "maximum": 12})
    return compiler.compile(ReplySpec("hunyuan_v3", [declared], name, prefix="<think></think>"))


def called(grammar, tokens):
    end = next(index for index, token in enumerate(tokens) if token in grammar.stop_token_ids)
    [call] = plain(stream(grammar.parser(), map(grammar.compiler.token_bytes, tokens[:end])))["tool_calls"]
    return call["name"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_sample": True, "top_k": 0, "num_return_sequences": 3},
        {"num_beams": 4, "num_return_sequences": 2},
        {"num_beams": 3, "do_sample": True},
    ],
    ids=["greedy", "sampling", "beams", "sampled beams"],
)
def test_each_prompt_of_a_batch_keeps_to_its_grammar(compiler, device, options):
    model, grammars = tiny_model(compiler).to(device), [grammar_for(compiler, name) for name in "fg"]
    processor = LogitsProcessor(grammars)
    stops, copies = processor.stop_token_ids, options.get("num_return_sequences", 1)
    for prompts in (
        [[5, 6], [5, 6]],
        [[5, 6, 7], [9, 9, 9]],
        [[5, 6], [5, 6]],
    ):  # One processor serves them in turn.
        ids = torch.tensor(prompts, device=device)
        rows = model.generate(
            ids,
            logits_processor=[processor],
            eos_token_id=stops,
            pad_token_id=0,
            max_new_tokens=700,
            **options,
        )
        names = [
            called(grammars[index // copies], row[ids.shape[1] :]) for index, row in enumerate(rows.tolist())
        ]
        assert names == ["f"] * copies + ["g"] * copies


def test_assisted_decoding_gives_the_same_reply(compiler):
    model, grammar = tiny_model(compiler), grammar_for(compiler, "f")
    outputs = [
        model.generate(
            torch.tensor([[5, 6, 7]]),
            logits_processor=[LogitsProcessor(grammar)],
            eos_token_id=grammar.stop_token_ids,
            max_new_tokens=700,
            **options,
        )[0, 3:].tolist()
        for options in ({}, {"prompt_lookup_num_tokens": 3}, {"assistant_model": tiny_model(compiler, 1)})
    ]
    assert outputs[0] == outputs[1] == outputs[2]
    assert called(grammar, outputs[0]) == "f"


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("padding", [-3, 0, 70])
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_exactly_the_banned_logits_are_masked(compiler, device, dtype, padding, choice):
    grammar = compiler.compile_tools([tool()], choice)
    scores = torch.randn(2, compiler.vocab_size + padding, dtype=dtype, device=device)
    given = scores.clone()
    masked = LogitsProcessor(grammar)(torch.zeros(2, 4, dtype=torch.long, device=device), given)
    keep = torch.tensor(
        [*allowed(compiler, grammar.matcher()), *[False] * 70][: scores.shape[1]], device=device
    )
    assert torch.equal(masked, scores.where(keep, -torch.inf))
    assert torch.equal(given, scores)


def test_granite_makes_several_calls(granite, granite_tokenizer):
    tools = [tool("get_weather", city="string")]
    messages = [{"role": "user", "content": "What is the weather in Oslo and in Lima?"}]
    inputs = granite_tokenizer.apply_chat_template(
        messages, tools=tools, add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    grammar = granite.compile_tools(tools)
    model = AutoModelForCausalLM.from_pretrained(GRANITE, dtype=torch.float32)
    output = model.generate(**inputs, logits_processor=[LogitsProcessor(grammar)], max_new_tokens=80)
    *tokens, last = output[0, inputs["input_ids"].shape[1] :].tolist()
    assert last in grammar.stop_token_ids
    message = plain(stream(grammar.parser(), map(granite.token_bytes, tokens)))
    assert [call["arguments"] for call in message["tool_calls"]] == [{"city": "Oslo"}, {"city": "Lima"}]
