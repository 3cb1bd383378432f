"""The backend inside SGLang's own grammar manager and mask builders, and the checks at start-up. No model runs."""

from random import Random
from types import SimpleNamespace

import pytest
import torch
import xgrammar
from constrained_sglang import config, seams
from constrained_sglang.grammars import ForeignGrammar, OurGrammar
from sglang.srt.constrained.xgrammar_backend import XGrammarGrammarBackend
from sglang.srt.entrypoints.openai.serving_chat import OpenAIServingChat
from sglang.srt.sampling.grammar_mask import build_grammar_mask, build_verify_grammar_mask, traverse_tree
from sglang.srt.sampling.host_verify_tree import HostVerifyTree
from sglang.srt.sampling.sampling_params import SamplingParams

from constrained import ConstrainedError
from constrained.serving.payload import Payload

from .. import replies
from ..support import tool
from .engine import TOKENIZER, admit, configure, grammar_manager
from .server import GRAMMAR_DRAFTS, OURS

TOOLS = [tool("weather", city="string")]
SIZE, STOP = len(TOKENIZER), TOKENIZER.eos_token_id
OPENER = TOKENIZER.convert_tokens_to_ids("<tool_call>")


@pytest.fixture
def manager(monkeypatch):
    monkeypatch.setenv("CONSTRAINED_FORMAT", "qwen3")
    return grammar_manager(configure(*OURS))


def start(manager, **constraint):
    return admit(manager, SamplingParams(**constraint)).grammar


def applied(mask, rows):
    mask.apply(logits := torch.zeros(rows, SIZE))
    return logits == 0


def step_mask(grammars):
    return applied(build_grammar_mask(grammars, vocab_size=SIZE, device="cpu"), len(grammars))


def tree_mask(grammars, tree):
    mask = build_verify_grammar_mask(grammars=grammars, tree=tree, vocab_size=SIZE, device="cpu")
    return applied(mask, tree.resolve()[0].numel())


def stock_walk(grammar, children, siblings, tokens):
    """By SGLang's own traversal, over a plain bitmask."""
    bitmask, logits = xgrammar.allocate_token_bitmask(len(tokens), SIZE), torch.zeros(len(tokens), SIZE)
    if type(grammar) is OurGrammar:
        grammar = SimpleNamespace(
            accept_token=grammar.accept_token,
            rollback=grammar.rollback,
            is_terminated=grammar.is_terminated,
            fill_vocab_mask=grammar.matcher.fill_bitmask,
        )
    if grammar:
        traverse_tree(children, siblings, tokens, getattr(grammar, "stock", grammar), bitmask, SIZE)
    xgrammar.apply_token_bitmask_inplace(logits, bitmask)
    return logits == 0


def random_tree(random, truth, size):
    """Its nodes come in any order, and some hang from nothing."""
    children, siblings, tokens, depths = [-1] * size, [-1] * size, [0] * size, {0: 0}
    for node in random.sample(range(1, size), size - random.randint(1, 2)):
        parent = random.choice([*depths][-3:])
        siblings[node], children[parent], depths[node] = children[parent], node, depths[parent] + 1
        right = truth[depths[parent] :][:1] * 8
        tokens[node] = random.choice([*right, random.randrange(900), STOP, SIZE + 7])
    return children, siblings, tokens


def test_a_mixed_batch_has_the_masks_of_sglangs_own_walk(manager):
    random, text = Random(0), replies.reply("qwen3", [("weather", {"city": "Oslo"})], "Hi", "Hm, so.")
    tokens = TOKENIZER.encode(text)
    budget = tokens.index(TOKENIZER.convert_tokens_to_ids("</think>")) - 1
    batch = [
        (None, text),
        (start(manager, regex=r"(\d, )+end"), "1, 2, 3, 4, end"),
        (start(manager, ebnf=Payload(TOOLS).encode()), text),
        (start(manager, ebnf=Payload(TOOLS).encode(budget)), text),
        (start(manager, json_schema='{"type": "array"}'), '[1, "two", {"three": 3}]'),
        (start(manager, ebnf='root ::= "a b" | "a b c"'), "a b c"),
    ]
    grammars, left = (
        [grammar for grammar, _ in batch],
        [[*TOKENIZER.encode(text), STOP, 5] for _, text in batch],
    )
    while any(left):
        parts = [
            torch.tensor(part) for part in zip(*(random_tree(random, some, 8) for some in left), strict=True)
        ]
        theirs = torch.cat([stock_walk(*row) for row in zip(grammars, *parts, strict=True)])
        assert torch.equal(tree_mask(grammars, HostVerifyTree.from_host(*parts)), theirs)
        assert torch.equal(step_mask(grammars), theirs[::8])
        for grammar, some in zip(grammars, left, strict=True):
            if some and (token := some.pop(0)) and grammar:
                grammar.accept_token(token)
                assert (grammar.current_token, grammar.is_terminated()) == (token, len(some) < 2)


def test_the_table_grows_with_the_batch_and_outlasts_foreign_rows(manager):
    ours, foreign = start(manager, ebnf=Payload(TOOLS, "required").encode()), start(manager, regex="a")
    expected = step_mask([ours, foreign])
    for count in 1, 200, 200, 200, 400, 1:
        assert torch.equal(step_mask([ours, foreign] * count), expected.repeat(count, 1))


@pytest.mark.parametrize("place", ["step", "tree", "accept", "draft", "start"])
def test_a_matcher_that_raises_fails_its_request_alone(manager, monkeypatch, place):
    sick, well = (start(manager, ebnf=Payload([tool(n)], n).encode()) for n in (f"sick_{place}", "well"))
    monkeypatch.setattr(sick.matcher._table, "masker", None)
    if place == "step":
        assert step_mask([sick, well]).all(1).tolist() == [True, False]
    elif place == "tree":
        rows = tree_mask([sick, well], HostVerifyTree.from_block(torch.tensor([[0, OPENER]] * 2)))
        assert rows.all(1).tolist() == [True, True, False, False]
    elif place == "draft":
        assert sick.propose(3) == [] and len(well.propose(3)) == 3
    elif place == "start":
        sick = start(manager, ebnf=Payload([tool("sick_start")], "sick_start").encode())
    with pytest.raises(ValueError, match="failed on this request"):
        sick.accept_token(OPENER)
    well.accept_token(OPENER)
    with pytest.raises(ValueError, match="doesn't allow"):
        well.accept_token(OPENER)


@pytest.mark.parametrize("constraint", [{"regex": "true"}, {"json_schema": '{"const": true}'}])
def test_min_tokens_never_meets_a_row_of_stop_tokens_alone(manager, constraint):
    for least in 1, 2:
        grammar = start(manager, min_new_tokens=least, **constraint)
        assert step_mask([grammar]).sum() < 1000
        grammar.accept_token(*TOKENIZER.encode("true"))
        assert step_mask([grammar]).sum() == (1 if least == 1 else SIZE)


def test_a_cached_grammar_starts_afresh_and_costs_the_same_on_every_rank(manager):
    payload, backend = Payload(TOOLS, "required").encode(), manager.grammar_backend
    first = start(manager, ebnf=payload)
    size, mask = backend.cache_size_bytes, step_mask([first])
    first.accept_token(OPENER)
    assert torch.equal(step_mask([start(manager, ebnf=payload)]), mask)
    backend.set_cache(("ebnf", payload), first.copy())
    assert backend.cache_size_bytes == size


@pytest.mark.parametrize(
    ("constraint", "flags", "kind"),
    [
        ({"json_schema": '{"type": "integer"}'}, (), OurGrammar),
        (
            {"json_schema": '{"type": "integer"}'},
            ("--constrained-json-disable-any-whitespace",),
            ForeignGrammar,
        ),
        ({"json_schema": '{"type": "integer"}'}, ("--reasoning-parser", "qwen3"), ForeignGrammar),
        ({"json_schema": "$$ANY$$"}, (), ForeignGrammar),
        ({"regex": "a+"}, (), ForeignGrammar),
        ({"ebnf": 'root ::= "a"'}, (), ForeignGrammar),
    ],
)
def test_who_runs_a_bare_constraint(constraint, flags, kind):
    assert type(start(grammar_manager(configure(*OURS, *flags)), **constraint)) is kind


def test_a_regex_waits_for_the_stock_reasoning_parser():
    manager = grammar_manager(configure(*OURS, "--reasoning-parser", "qwen3"))
    for reasons in True, False, True:
        grammar = admit(manager, SamplingParams(regex="a"), require_reasoning=reasons).grammar
        if reasons:
            grammar.accept_token(TOKENIZER.convert_tokens_to_ids("<think>"))
            assert step_mask([grammar]).sum() > SIZE - 9
            grammar.accept_token(TOKENIZER.convert_tokens_to_ids("</think>"))
        assert step_mask([grammar]).sum() == 1


@pytest.mark.parametrize(
    "constraint", [{"regex": "("}, {"regex": "\0"}, {"json_schema": "{"}, {"ebnf": "#constrained\n{"}]
)
def test_a_bad_constraint_is_a_400(manager, constraint):
    request = admit(manager, SamplingParams(**constraint))
    assert request.to_finish.status_code == 400 and "Failed to compile" in request.to_finish.message


def test_the_plugin_is_idle_unless_selected(manager):
    """This process has the hooks, since an earlier server in it selected the plugin."""
    stock = grammar_manager(configure("--tool-call-parser", "qwen"))
    grammar = start(stock, regex="a")
    assert type(stock.grammar_backend) is XGrammarGrammarBackend
    assert tree_mask([grammar], HostVerifyTree.from_block(torch.tensor([[0]]))).sum() == 1


def test_the_format_comes_from_the_model_its_template_or_a_file(tmp_path, monkeypatch):
    assert config.host(configure(*OURS)).compiler.format == "granite4"
    (template := tmp_path / "glm.jinja").write_text(
        "{% for m in messages %}{% for c in m.tool_calls or [] %}<tool_call>{{ c.function.name }}"
        "{% for k, v in c.function.arguments.items() %}<arg_key>{{ k }}</arg_key><arg_value>{{ v }}</arg_value>"
        "{% endfor %}</tool_call>{% endfor %}{% endfor %}<|observation|><|user|><think>"
    )
    args = configure(*OURS, "--chat-template", str(template))
    assert (
        config.host(args).compiler.format
        == grammar_manager(args).grammar_backend.host.compiler.format
        == "glm47"
    )
    (path := tmp_path / "mine.ebnf").write_text('reply ::= @content @call("<c>" @name ":" @arguments)?')
    monkeypatch.setenv("CONSTRAINED_FORMAT", str(path))
    assert config.host(configure(*OURS)).compiler.format == str(path)


@pytest.mark.parametrize(
    ("flags", "variables", "message"),
    [
        (OURS[:2], {}, "both of these flags"),
        (OURS[2:], {}, "both of these flags"),
        ((*OURS[:3], "qwen"), {}, "both of these flags"),
        (GRAMMAR_DRAFTS, {}, "both of these flags"),
        (OURS, {"CONSTRAINED_FORMAT": "qwen33"}, "did you mean 'qwen3'.*CONSTRAINED_FORMAT"),
        (OURS, {"SGLANG_RUST_SERVER": "1"}, "unset SGLANG_RUST_SERVER"),
        ((*OURS, "--skip-tokenizer-init"), {}, "needs a tokenizer"),
        (
            (*OURS, "--reasoning-parser", "qwen3", "--enable-strict-thinking"),
            {},
            "drop --enable-strict-thinking",
        ),
    ],
)
def test_a_half_configured_server_says_what_to_change(monkeypatch, flags, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ConstrainedError, match=message):
        configure(*flags)


@pytest.mark.parametrize(
    ("replacement", "message"), [(None, "_build_chat_response is gone"), (lambda self: 0, "has no request")]
)
def test_a_name_that_has_moved_stops_only_a_server_of_ours(monkeypatch, replacement, message):
    monkeypatch.delattr(OpenAIServingChat, "_build_chat_response")
    if replacement:
        monkeypatch.setattr(OpenAIServingChat, "_build_chat_response", replacement, raising=False)
    configure()
    with pytest.raises(ConstrainedError, match=f"{message}.*Install sglang=={seams.TESTED}"):
        configure(*OURS)
