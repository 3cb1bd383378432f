"""The keywords that take logic: negation, conditions, counts, key patterns, formats and references."""

import json
import os
from random import Random

import jsonschema_rs
import pytest
import xgrammar
from xgrammar.testing import _is_grammar_accept_string

import constrained
from constrained import SchemaError
from constrained.schema.formats import FORMATS as STRING_FORMATS

from . import logic, replies, walks
from .support import FORMATS, admits, allowed, tried
from .test_schemas import bare, calls, in_tool, takes

ROUNDS = int(os.environ.get("SEEDS", 8))


def validator(schema):
    return jsonschema_rs.Draft202012Validator(schema, validate_formats=True)


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_random_schemas_admit_just_what_is_valid(compiler, seed):
    random, enforced = Random(seed), 0
    values = logic.SCALARS + [logic.value(random) for _ in range(120)]
    for _ in range(60):
        schema = logic.schema(random)
        is_valid = validator(schema).is_valid
        try:
            grammar = compiler.compile_json_schema(schema, relax=True)
        except SchemaError as error:
            assert "can satisfy" in str(error) and not any(map(is_valid, values)), schema
            continue
        enforced += not grammar.relaxed
        for value in values:
            tokens = [*json.dumps(value).encode(), *grammar.stop_token_ids[:1]]
            is_admitted = grammar.matcher().validate_tokens(tokens) == len(tokens)
            assert is_admitted == is_valid(value) or (is_admitted and grammar.relaxed), (schema, value)
        for _ in range(6):
            text = walks.instance(random, grammar, json.dumps(random.choice(values)), steps=6)
            assert grammar.relaxed or is_valid(json.loads(text)), (schema, text)
    assert enforced > 20


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_their_masks_are_exact_and_their_ebnf_is_no_wider(compiler, seed):
    random = Random(f"masks {seed}")
    values = [json.dumps(value) for value in logic.SCALARS + [logic.value(random) for _ in range(40)]]
    for _ in range(12):
        padding = (
            {"properties": dict.fromkeys("wxyz", True)} if random.random() < 0.5 else {}
        )  # for keys in order
        schema = {"allOf": [logic.schema(random, 2), padding]}
        try:
            grammar = compiler.compile_json_schema(schema)
        except SchemaError:
            continue
        for matcher, _ in walks.wander(
            random, grammar, walks.instance(random, grammar, random.choice(values)), 4
        ):
            assert (allowed(compiler, matcher) == tried(compiler, matcher)).all(), schema
            assert matcher.validate_tokens(draft := matcher.propose(12)) == len(draft)
        printed = xgrammar.Grammar.from_ebnf(grammar.to_ebnf())
        for text in values:
            assert not _is_grammar_accept_string(printed, text) or admits(grammar, [*text.encode()]), (
                schema,
                text,
            )


@pytest.mark.parametrize("format", FORMATS)
def test_in_a_tool_every_finished_call_is_valid(compiler, format):
    """In half of the formats the keys and the strings are raw."""
    random, finished = Random(format), 0
    for _ in range(10 * ROUNDS):
        schema = {"allOf": [logic.schema(random, 2, "object")], "properties": {"a": logic.schema(random, 2)}}
        schema |= random.choice([{}, {"additionalProperties": True}])
        try:
            grammar = compiler.compile(
                constrained.ReplySpec(format, [{"name": "f", "parameters": schema}], "f")
            )
        except SchemaError:
            continue
        for _ in range(0 if grammar.relaxed else 3):
            start = replies.reply(
                format, [("f", {name: logic.value(random, 1) for name in random.sample("abc", 2)})]
            )
            parser = grammar.parser()
            parser.feed(text := walks.instance(random, grammar, start, steps=8))
            parser.finish()
            [call] = parser.message["tool_calls"]
            assert validator(schema).is_valid(json.loads(call["function"]["arguments"])), (schema, text)
            finished += 1
    assert finished > 5 * ROUNDS


SAMPLES = {
    "date": (["2032-02-29", "2000-02-29"], ["2031-02-29", "1900-02-29", "2031-04-31", "2031-1-01"]),
    "time": (["08:30:06.25+01:00", "23:59:60Z"], ["24:00:00Z", "12:00:00", "22:59:60Z"]),
    "date-time": (["2031-08-14t08:30:06z"], ["2031-08-14 08:30:06Z", "2031-08-14"]),
    "duration": (["P1Y2M3DT4H", "PT5S", "P2W"], ["P", "PT", "P1S", "P1Y2W"]),
    "email": (["a.b+c@mail.example"], ["a..b@example.org", "@example.org", "a@b@c", "a" * 65 + "@b"]),
    "hostname": (["a", "a-b.example", "a" * 63], ["-a", "a-", "a_b", "a" * 64, "a." * 127 + "a"]),
    "ipv4": (["10.0.0.255"], ["10.0.0.256", "10.0.0", "010.0.0.1"]),
    "ipv6": (["::", "1:2:3:4:5:6:7::", "::ffff:10.0.0.1"], ["1::2::3", "12345::", "1:2:3:4:5:6:7"]),
    "uri": (["https://u@[::1]:80/a%20b?c#d", "urn:a:b"], ["/a", "http://a b", "a:%zz", "http://é"]),
    "uri-reference": (["", "../a?b", "//host"], ["a b", ":a", "#a#b"]),
    "iri": (["http://é.example/玉米"], ["玉米"]),
    "iri-reference": (["玉米#é"], ["a b"]),
    "uri-template": (["/a/{b,c:3}{?d*}"], ["{a", "{}"]),
    "uuid": (["0a1b2c3d-0000-4000-8000-ABCDEF012345"], ["0a1b2c3d000040008000abcdef012345"]),
    "json-pointer": (["", "/a~1b/"], ["a", "/~2"]),
    "relative-json-pointer": (["0#", "12/a"], ["/a", "01"]),
}


@pytest.mark.parametrize("name", [name for name, format in STRING_FORMATS.items() if format])
def test_a_format(compiler, name):
    schema, (good, bad) = {"type": "string", "format": name}, SAMPLES[name]
    grammar, random = compiler.compile_json_schema(schema), Random(name)
    assert [text for text in good + bad if admits(grammar, [*json.dumps(text).encode()])] == good
    for _ in range(10 * ROUNDS):
        text = walks.instance(random, grammar, json.dumps(random.choice(good)))
        assert validator(schema).is_valid(json.loads(text)), text
    raw = constrained.ReplySpec("qwen3_coder", [{"name": "f", "parameters": {"properties": {"a": schema}}}])
    assert [text for text in good + bad if takes(raw, replies.call("qwen3_coder", "f", {"a": text}))] == good


OLD = {"$schema": "http://json-schema.org/draft-07/schema#"}
SIBLINGS = {"$ref": "#/definitions/a", "minimum": 5, "definitions": {"a": {"type": "integer"}}}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"multipleOf": 0.01, "maximum": 20}, ["19.99", "0.070", "-3"], ["0.001", "20.01", "1e0"]),
        ({"type": "integer", "multipleOf": 7, "minimum": 8}, ["14", "7" * 80], ["7", "15"]),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, ["1.5"], ["1", "1.0", "1." + "0" * 20 + "1"]),
        ({"items": {"enum": ["a", "b"]}, "uniqueItems": True}, ['["b", "a"]'], ['["a", "\\u0061"]']),
        ({"items": {"enum": [1, 12, "1", None]}, "uniqueItems": True}, ['[12,1,"1"]'], ["[1,1]", "[1,1.0]"]),
        ({"minProperties": 1}, ['{"": 1}'], ["{}"]),
        ({"pattern": r"^\p{Script=Han}\P{L}$"}, ['"玉1"'], ['"a1"', '"玉米"']),
        ({"pattern": r"^(?=.*\d)(?!.*\.\.).{2,4}$"}, ['"a.1"'], ['"ab"', '"1..a"', '"1"']),
        ({"not": {"format": "time"}}, ['"noon"'], ['"15:59:60-08:00"', '"12:00:00Z"']),
        ({"$ref": "#x", "$defs": {"a": {"$anchor": "x", "const": 1}}}, ["1"], ["2"]),
        ({"$ref": "#x", "definitions": {"a": {"id": "#x", "const": 1}}}, ["1"], ["2"]),
        (
            {
                "$id": "https://example.org/a/b",
                "$ref": "c#/$defs/n",
                "$defs": {"c": {"$id": "c", "$defs": {"n": {"const": 1}}}},
            },
            ["1"],
            ["2"],
        ),
        (
            {"items": {"id": "item", "$ref": "#/definitions/a"}, "definitions": {"a": {"const": 1}}},
            ["[1]"],
            ["[2]"],
        ),
        (SIBLINGS, ["5"], ["4"]),
        (OLD | SIBLINGS, ["5", "4"], ["4.5"]),
    ],
)
def test_enforced(schema, good, bad):
    spec = bare(schema)
    assert not spec.relaxed
    assert [text for text in good + bad if takes(spec, text)] == good


def test_a_tools_object_is_closed_but_what_it_rules_out_is_not():
    a, b = ({"type": "object", "properties": {key: {"type": "integer"}}} for key in "ab")
    spec = in_tool({"oneOf": [{**a, "required": ["a"]}, b]})
    assert not spec.relaxed and calls(spec, {"b": 1})
    assert not calls(spec, {"a": 1}) and not calls(spec, {"a": 1, "b": "x"})
    assert calls(in_tool({"if": a, "then": {"required": ["b"]}}), {"a": 1, "b": 2, "z": 3})


def test_many_conditions_on_one_tag_stay_few_alternatives():
    cases = [
        {"if": {"properties": {"kind": {"const": n}}}, "then": {"required": [f"key{n}"]}} for n in range(25)
    ]
    spec = bare({"type": "object", "required": ["kind"], "allOf": cases})
    assert not spec.relaxed
    assert takes(spec, '{"key17": 0, "kind": 17}') and not takes(spec, '{"key17": 0, "kind": 18}')


def test_a_long_oneof_is_settled_by_its_tags():
    branches = [{"properties": {"kind": {"const": f"k{n}"}}, "required": ["kind"]} for n in range(1500)]
    assert not bare({"type": "object", "oneOf": branches}).relaxed
    spec = bare({"oneOf": [{"const": n} for n in [*range(2000), 7.0]]})
    assert not spec.relaxed and takes(spec, "8") and not takes(spec, "7")


def test_the_masks_of_an_object_with_many_keys_are_exact(compiler):
    random = Random(0)
    keys = sorted({"".join(random.choices('ab_é"', k=random.randint(0, 4))) for _ in range(200)})
    grammar = compiler.compile_json_schema(
        {"properties": dict.fromkeys(keys, True), "additionalProperties": False}
    )
    matcher, text = grammar.matcher(), json.dumps(dict.fromkeys(random.sample(keys, len(keys)), 0))
    for index, byte in enumerate(text.encode()):
        if text[max(index - 3, 0) : index].endswith((', "', ", ", "0")) and random.random() < 0.5:
            assert (allowed(compiler, matcher) == tried(compiler, matcher)).all()
        assert matcher.accept_token(byte)
