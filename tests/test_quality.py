"""The quality benchmark's judge, paired test, choice of requests and file of results. No model runs."""

import json

import pytest

from benchmarks.judge import Verdict, judge, mcnemar
from benchmarks.quality import Results, choose, kind_of, report

PROPERTIES = {
    "city": {"type": "string"},
    "unit": {"enum": ["C", "F"], "default": "C"},
    "days": {"type": "array"},
}
PARAMETERS = {"type": "object", "properties": PROPERTIES, "required": ["city"]}


def request(*calls, id="one"):
    tools = [{"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}}]
    return {"id": id, "tools": tools, "calls": [{"name": "weather", "arguments": call} for call in calls]}


def call(arguments, name="weather"):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


OSLO, ROME = {"city": "Oslo"}, {"city": "Rome"}
RIGHT, OTHER = Verdict(1, 1, 1, 1, True), Verdict(1, 1, 1, 0, False)
INVALID, MALFORMED = Verdict(1, 1, 0, 0, False), Verdict(1, 0, 0, 0, False)


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        (f"Let me look. {call(OSLO)}", RIGHT),
        (call(json.dumps(OSLO)), RIGHT),
        (call({"unit": "C", "city": "oslo."}), RIGHT),
        (call({"city": "Oslo", "unit": "F"}), OTHER),
        (call({"city": call(OSLO)}), OTHER),
        (call({"city": "Oslo", "unit": "c"}), INVALID),
        (call({}), INVALID),
        (call(OSLO, name="climate"), INVALID),
        (call({"city": "Oslo", "days": [float("nan")]}), MALFORMED),
        (call([OSLO]), MALFORMED),
        (call(OSLO).replace("}}", "}"), MALFORMED),
        (call(OSLO).removesuffix("</tool_call>"), MALFORMED),
        ("<tool_call>7</tool_call>", MALFORMED),
        ("It is cold.", Verdict(0, 0, 0, 0, False)),
        (call(OSLO) * 2, Verdict(2, 2, 2, 1, False)),
        ("<tool_call>{" + call(OSLO), Verdict(2, 1, 1, 1, False)),
    ],
)
def test_a_reply_is_judged(text, verdict):
    assert judge(request(OSLO), text, is_cut=False) == verdict


def test_calls_match_in_any_order_but_items_only_in_theirs():
    assert judge(request(OSLO, ROME), call(ROME) + call(OSLO), is_cut=False).is_right
    days = request({**OSLO, "days": [1, 2]})
    for written, is_right in [([1.0, 2], True), ([2, 1], False), ([True, 2], False)]:
        assert judge(days, call({**OSLO, "days": written}), is_cut=False).is_right == is_right


def test_a_cut_reply_keeps_its_finished_calls_and_is_never_right():
    assert judge(request(OSLO), call(OSLO) + call(ROME)[:30], is_cut=True) == Verdict(1, 1, 1, 1, False)
    assert judge(request(OSLO), "<tool_call>{</tool_call> and", is_cut=True) == MALFORMED


@pytest.mark.parametrize(
    ("first", "second", "p"), [(0, 0, 1), (3, 3, 1), (0, 6, 2 / 64), (9, 1, 22 / 1024), (1, 2000, 0)]
)
def test_mcnemar_counts_only_the_pairs_that_differ(first, second, p):
    pairs = [(True, False)] * first + [(False, True)] * second + [(True, True), (False, False)] * 50
    assert mcnemar(pairs) == (first, second, pytest.approx(p))


def test_the_choice_favours_hard_requests_and_only_grows():
    kinds = [(OSLO,), (OSLO, ROME), ({**OSLO, "days": []},), ({**OSLO, "unit": "F"},), ({},)]
    requests = [request(*calls, id=f"{n}-{i}") for n in range(5) for i, calls in enumerate(kinds)]
    assert [*map(kind_of, choose(requests, 10))] == ["several calls", "nested", "enum"] * 3 + ["plain"]
    assert choose(requests, 100)[:10] == choose(requests, 10)
    assert len(choose(requests, 100)) == 20


def test_the_report_fails_ours_for_an_invalid_call_or_a_significant_loss():
    def failures(count, ours, others):
        texts = dict.fromkeys(["unconstrained", "xgrammar", "xgrammar, any order"], others)
        texts["constrained"] = ours
        replies = {f"{way} at {t}": {"text": texts[way], "is_cut": False} for way in texts for t in (0, 1)}
        return len(report([request(OSLO)] * count, {"one": replies}))

    assert failures(5, call(ROME), call(OSLO)) == failures(6, call(OSLO), call({})) == 0
    assert failures(6, call(ROME), call(OSLO)) == 6
    assert failures(1, call({}), call({})) == 2


def test_results_go_on_from_the_last_whole_line(tmp_path):
    path, replies = tmp_path / "results", {"way": {"text": "a\nb", "is_cut": False}}
    Results(path, {"seed": 0}).add("one", replies)
    path.write_bytes(path.read_bytes() + b'{"id": "two", "rep')
    Results(path, {"seed": 0}).add("three", replies)
    assert Results(path, {"seed": 0}).replies == {"one": replies, "three": replies}


@pytest.mark.parametrize("data", [b'{"seed": 1}\n{"id"', b"someone's notes"])
def test_a_file_with_other_settings_is_refused_and_left_alone(tmp_path, data):
    path = tmp_path / "results"
    path.write_bytes(data)
    with pytest.raises(SystemExit, match="not made with these settings"):
        Results(path, {"seed": 0})
    assert path.read_bytes() == data
