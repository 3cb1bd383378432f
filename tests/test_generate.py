"""The speculative loop: under tiny random models for the mechanics, and under Granite for real."""

import itertools
from collections import Counter

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

import constrained
from constrained import ConstrainedError, generate

from . import vocabularies
from .support import GRANITE, add_up, allowed, plain, tool

TOKENIZER = vocabularies.byte_level(
    "{% for m in messages %}<|user|>{{ m.content }}<|im_end|>{% endfor %}<|im_start|>"
)
ASK = [{"role": "user", "content": "Call 'f' with 12 and 7, as in Old Town"}]
TOOLS = [
    tool(
        "f",
        a={"enum": ["x", "é"]},
        n={"type": "integer", "minimum": 1, "maximum": 12},
        s={"type": "string", "maxLength": 9},
    )
]
SIZES = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 16,
}
ARCHITECTURES = {
    "llama": SIZES,
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2},
    "gemma3_text": SIZES | {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]},
    "lfm2": SIZES | {"layer_types": ["conv", "full_attention"]},
    "granitemoehybrid": SIZES
    | {
        "layer_types": ["mamba", "attention"],
        "mamba_n_heads": 4,
        "mamba_d_state": 8,
        "mamba_chunk_size": 8,
        "num_local_experts": 0,
        "shared_intermediate_size": 32,
    },
    "qwen3_5_text": SIZES
    | {
        "layer_types": ["linear_attention", "full_attention"],
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 2,
    },
    "minimax": SIZES | {"num_local_experts": 2, "block_size": 8},  # Its cache can't go back.
}


def toy(architecture="llama", seed=0, padding=40, spread=0.3):
    """Its weights are large enough for the past to matter. Without a bias it would write whitespace to the limit."""
    torch.manual_seed(seed)
    ids = dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], 0)
    options = (
        ARCHITECTURES[architecture]
        | ids
        | {"vocab_size": len(TOKENIZER) + padding, "initializer_range": spread}
    )
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **options)).eval()
    bias = torch.full([model.config.vocab_size], -5.0)
    bias[0x21:0x7F], bias[len(TOKENIZER) - 20 : len(TOKENIZER)], bias[ord("\\")] = 0, 0, -9
    model.get_output_embeddings().register_forward_hook(
        lambda _, inputs, logits: logits + bias.to(logits.device)
    )
    return model


def run(model, **options):
    reply = generate(model, TOKENIZER, ASK, TOOLS, "f", format="qwen3", **{"max_tokens": 600, **options})
    assert add_up(list(reply)) == reply.message or reply.finish_reason == "length"
    return reply


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_greedy_replies_are_those_of_transformers_whatever_drafts(architecture):
    model = toy(architecture)
    model.generation_config.repetition_penalty = 1.2
    prompt = TOKENIZER.apply_chat_template(ASK, return_tensors="pt", return_dict=True)["input_ids"]
    grammar = constrained.Compiler(TOKENIZER, "qwen3", model.config.vocab_size).compile_tools(TOOLS, "f")
    processors, stops = [constrained.LogitsProcessor(grammar)], grammar.stop_token_ids
    output = model.generate(prompt, logits_processor=processors, eos_token_id=stops, max_new_tokens=150)
    wanted = output[0, prompt.shape[1] :].tolist()
    none = run(model, max_tokens=150, grammar_drafts=0)
    assert none.tokens == wanted and none.forward_passes == len(wanted) and none.drafted_tokens == 0
    if architecture == "minimax":
        assert run(model, max_tokens=150).tokens == wanted
        return
    for options in (
        {},
        {"draft_model": toy(architecture, 1, padding=3)},
        {"draft_model": model, "grammar_drafts": 0},
    ):
        reply = run(model, max_tokens=150, **options)
        assert reply.tokens == wanted
        assert 0 < reply.accepted_drafts <= reply.drafted_tokens
        assert len(wanted) - reply.accepted_drafts in (reply.forward_passes, reply.forward_passes - 1)
    assert reply.accepted_drafts == reply.drafted_tokens  # A model agrees with itself.


@pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))],
)
def test_a_seed_gives_one_reply_whatever_drafts(device):
    model, helper, replies = toy().to(device), toy(seed=1, padding=90), set()
    for seed in range(4):
        options = {"temperature": 0.8, "seed": seed, "top_p": 0.95 if seed % 2 else None}
        none, *others = (
            run(model, **options, **drafts)
            for drafts in (
                {"grammar_drafts": 0},
                {},
                {"draft_model": helper},
                {"draft_model": model, "grammar_drafts": 0},
            )
        )
        assert all(other.tokens == none.tokens for other in others)
        assert others[-1].accepted_drafts == others[-1].drafted_tokens > 0
        replies.add(tuple(none.tokens))
    assert len(replies) == 4


WORDS = ["ab", "ac", "bb", "bca"]


def exact_distribution(model, temperature):
    """Of the first three tokens, from whole passes without a cache. The unlikely ones are lumped under None."""
    compiler = constrained.Compiler(TOKENIZER, "qwen3", model.config.vocab_size)
    prompt = TOKENIZER.apply_chat_template(ASK, return_dict=True)["input_ids"]
    start = compiler.compile_tools(
        None, response_format={"type": "json_schema", "schema": {"enum": WORDS}}
    ).matcher()
    paths = [((), start, 1.0)]
    for _ in range(3):
        longer = []
        for tokens, matcher, chance in paths:
            logits = model(torch.tensor([[*prompt, *tokens]])).logits[0, -1].detach().double() / temperature
            chances = (
                logits.where(torch.from_numpy(allowed(compiler, matcher)), -torch.inf).softmax(0) * chance
            )
            for token in (chances > 0.0125).nonzero()[:, 0].tolist():  # five draws of 400
                fork = matcher.fork()
                assert fork.accept_token(token)
                longer.append(((*tokens, token), fork, chances[token].item()))
        paths = longer
    chances = {tokens: chance for tokens, _, chance in paths}
    return chances | {None: 1 - sum(chances.values())}


def p_value(model, **drafts):
    """Of a chi-squared test that `generate` samples the masked distribution."""
    size, temperature = 400, 1.3
    chances, counts, drafted = exact_distribution(model, temperature), Counter(), 0
    assert len(chances) > 5 and 0.02 < chances[None] < 0.6
    options = {
        "response_format": {"type": "json_schema", "schema": {"enum": WORDS}},
        "format": "qwen3",
        "max_tokens": 3,
    }
    for seed in range(size):
        reply = generate(model, TOKENIZER, ASK, temperature=temperature, seed=seed, **options, **drafts)
        assert reply.finish_reason
        counts[tuple(reply.tokens) if tuple(reply.tokens) in chances else None] += 1
        drafted += reply.drafted_tokens
    assert drafted >= size
    statistic = sum((counts[key] - size * chance) ** 2 / (size * chance) for key, chance in chances.items())
    return torch.special.gammaincc(torch.tensor((len(chances) - 1) / 2), torch.tensor(statistic / 2)).item()


@pytest.mark.parametrize("drafter", ["grammar", "model"])
def test_sampling_keeps_the_masked_distribution_and_a_lenient_rule_would_not(drafter, monkeypatch):
    model = toy(spread=0.15)
    drafts = {"draft_model": toy(seed=1, spread=0.6), "grammar_drafts": 0} if drafter == "model" else {}
    assert p_value(model, **drafts) > 0.01
    lenient = itertools.cycle([True, False])
    monkeypatch.setattr(
        "constrained.generation.decoder.stands", lambda drafted, picked: next(lenient) or drafted == picked
    )
    assert p_value(model, **drafts) < 1e-4


def test_top_k_counts_allowed_tokens_only():
    model = toy()
    assert (
        run(model, temperature=5.0, top_k=1).tokens
        == run(model).tokens
        == run(model, temperature=1e-30).tokens
    )


def test_a_limit_cuts_a_reply_exactly_and_leaves_no_call():
    model = toy()
    whole = run(model, temperature=1.0, seed=0)
    assert whole.finish_reason == "tool_calls" and whole.tokens[-1] in (
        TOKENIZER.eos_token_id,
        TOKENIZER.convert_tokens_to_ids("<|im_end|>"),
    )
    for limit in 1, 2, 17:
        cut = run(model, temperature=1.0, seed=0, max_tokens=limit)
        assert (cut.tokens, cut.finish_reason, cut.message["tool_calls"]) == (
            whole.tokens[:limit],
            "length",
            [],
        )


def test_the_model_runs_only_as_the_reply_is_read():
    reply = generate(toy(), TOKENIZER, ASK, TOOLS, "f", format="qwen3", temperature=1.0, seed=0)
    assert reply.forward_passes == 0
    first, passes = next(reply), reply.forward_passes
    assert not torch.is_inference_mode_enabled()
    assert reply.message["tool_calls"] and reply.forward_passes > passes
    assert add_up([first, *reply]) == reply.message


def test_a_failed_reply_never_looks_whole():
    model = toy()
    model.lm_head.register_forward_hook(lambda _, inputs, logits: logits - torch.inf)
    reply = generate(model, TOKENIZER, ASK, TOOLS, "f", format="qwen3")
    for read in list, lambda reply: reply.message, lambda reply: reply.finish_reason:
        with pytest.raises(ConstrainedError, match="not finite"):
            read(reply)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_tokens": 0}, "max_tokens must be"),
        ({"grammar_drafts": 10**9}, "grammar_drafts must be an integer from 0 to 1024"),
        ({"temperature": float("nan")}, "temperature"),
        ({"top_p": 0}, "top_p"),
        ({"draft_model": toy(padding=-100)}, "fewer than the model's tokenizer"),
        ({"draft_model": toy("minimax")}, "cache that can go back"),
        ({"messages": [{"role": "user", "content": "a" * 3000}]}, "tokens too long"),
        ({"messages": []}, "refuses the request"),
        ({"tool_choice": "g"}, "not among the tools"),
    ],
)
def test_a_bad_request_is_refused_at_once(options, message):
    with pytest.raises(ConstrainedError, match=message):
        generate(toy(), TOKENIZER, **{"messages": ASK, "tools": TOOLS, "format": "qwen3", **options})


def test_granite_needs_few_passes(granite_tokenizer):
    model = AutoModelForCausalLM.from_pretrained(GRANITE, dtype=torch.float32)
    messages = [{"role": "user", "content": "What is the weather in Oslo and in Lima?"}]
    plainly, drafted = (
        generate(
            model, granite_tokenizer, messages, [tool("get_weather", city="string")], grammar_drafts=count
        )
        for count in (0, 24)
    )
    assert [call["arguments"] for call in plain(drafted.message)["tool_calls"]] == [
        {"city": "Oslo"},
        {"city": "Lima"},
    ]
    assert plainly.finish_reason == "tool_calls" and plainly.tokens == drafted.tokens
    assert 4 * drafted.forward_passes < plainly.forward_passes
