"""What schemas mean, and how bad ones are refused."""

import json
from collections import OrderedDict
from fractions import Fraction
from random import Random

import jsonschema_rs
import pytest
import regress
from hypothesis import given, settings
from hypothesis import strategies as st

import constrained
from constrained import LimitError, ParseError, ReplySpec, SchemaError
from constrained.schema.flat import flat_arguments
from constrained.schema.keywords import KEYWORDS
from constrained.schema.normalize import Normalizer

from . import replies, schemas
from .support import admits, stream, tool


def takes(spec, text):
    try:
        stream(spec.parser(), [text])
    except ParseError:
        return False
    return True


def bare(schema):
    return ReplySpec("granite4", response_format={"type": "json_schema", "schema": schema})


def in_tool(parameters):
    return ReplySpec("qwen3", [{"name": "f", "parameters": parameters}], "required")


def calls(spec, arguments):
    return takes(spec, replies.call("qwen3", "f", arguments))


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "integer"}, ["0", "-12", "9" * 80], ["01", "1.0", "1e3", "-", "+1", "9" * 81]),
        (
            {"type": "number"},
            ["-0", "12.50E+03", "5e-324", "1.7976931348623157e308"],
            ["1.", ".5", "2e308", "1e"],
        ),
        (
            {"exclusiveMinimum": 0, "exclusiveMaximum": 1},
            ["1e-05", "0.999", '"x"'],
            ["0.0", "1", "0." + "9" * 20],
        ),
        (
            {"type": "string", "maxLength": 2},
            [r'"\ud83d\ude00\n"', '"玉米"'],
            ['"abc"', r'"\ud83d"', r'"\ude00"'],
        ),
        (
            {"enum": ["a/é", 2, [1, {"b": None}]]},
            [r'"\u0061\/\u00E9"', "2", '[1,{"b":null}]'],
            ['"a"', "[1]", "true"],
        ),
        ({"type": "string", "enum": ["a", "bb", 1], "minLength": 2}, ['"bb"'], ['"a"', "1"]),
        ({"enum": [1, True], "const": 1.0}, ["1"], ["true"]),
        (
            {"properties": {"a": {"type": "null"}}},
            ['{"b":1,"ab":1,"":1}'],
            [r'{"\u0061":1}', '{"a":null,"a":null}'],
        ),
        ({"properties": {"a": False}, "required": ["b"]}, ['{"b":1}'], ['{"a":1,"b":1}', "{}"]),
        ({"type": "array"}, ["[" + " " * 64 + "]"], ["[" + " " * 65 + "]", "[1,]", "[,]"]),
        ({"items": [{"type": "null"}], "additionalItems": False}, ["[]", "[null]"], ["[1]", "[null,null]"]),
        ({"items": False}, ["[]"], ["[1]"]),
        (
            {"allOf": [{"minimum": 2}, {"type": "integer"}], "anyOf": [{"maximum": 3}, {"const": 9}]},
            ["2", "9"],
            ["1", "4"],
        ),
        ({"$ref": "#/definitions/a~1b%20c", "definitions": {"a/b c": {"type": "bool"}}}, ["true"], ["1"]),
        ({"$ref": "#/$defs/a", "nullable": True, "$defs": {"a": {"enum": [1]}}}, ["1", "null"], ["2"]),
        ({"type": "object", "properties": {"a": {"$ref": "#"}}}, ['{"a":{"a":{}}}'], ['{"a":{"a":1}}']),
        ({"properties": {"a": {"type": "int", "required": True}}, "enum": None}, ['{"a":1}'], ["{}"]),
        ({"pattern": "^(ab)+$", "minLength": 3, "maxLength": 5}, ['"abab"'], ['"ab"', '"ababab"']),
        ({"type": "integer", "format": "int32", "uniqueItems": True}, ["1"], ["1.5"]),
    ],
)
def test_enforced(schema, good, bad):
    spec = bare(schema)
    assert not spec.relaxed
    assert [text for text in good + bad if takes(spec, text)] == good


def test_random_schemas_agree_with_a_validator():
    random = Random(0)
    values = [schemas.schema(random)[1]() for _ in range(150)]
    for _ in range(150):
        schema = {**schemas.schema(random)[0], "$defs": {"tree": schemas.TREE}}
        validator, spec = jsonschema_rs.validator_for(schema), bare(schema)
        for value in values:
            if not (isinstance(value, float) and value % 1 == 0):  # An integer is written without a point.
                text = json.dumps(value, ensure_ascii=random.random() < 0.5, indent=random.choice([None, 1]))
                assert takes(spec, text) == validator.is_valid(value), (schema, text)


_NUMBERS = (
    st.floats(allow_nan=False, allow_infinity=False)
    | st.integers(-2000, 2000)
    | st.integers(-2000, 2000).map(lambda n: n / 8)
)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(_NUMBERS, min_size=3, max_size=12), st.booleans())
def test_number_ranges_are_exact(numbers, is_integer):
    low, high = sorted(numbers[:2])
    schema = {"type": ["integer" if is_integer else "number", "null"], "minimum": low, "maximum": high}
    for value in numbers:
        in_range = Fraction(repr(low)) <= Fraction(repr(value)) <= Fraction(repr(high))
        expected = in_range and not (is_integer and isinstance(value, float))
        assert takes(bare(schema), repr(value)) == expected or repr(value) == "-0.0"


_ATOMS = [
    "a",
    "b",
    ".",
    r"\d",
    r"\W",
    r"\s",
    "[a-c]",
    "[^a]",
    "[^]",
    r"[\d\-]",
    "é",
    "😀",
    r"\u{1F600}",
    r"\.",
    r"\n",
    "^",
    "$",
]


def _pattern(random, depth):
    if not depth:
        return random.choice(_ATOMS)
    parts = [_pattern(random, random.randrange(depth)) for _ in range(random.randint(1, 3))]
    group = f"(?:{random.choice(['', '|']).join(parts)})"
    may_be_empty = any(sign in group[3:] for sign in "^$*?")  # The oracle runs out of memory repeating those.
    return group + random.choice(["", "?"] if may_be_empty else ["", "?", "*", "+?", "{2}", "{1,3}", "{2,}"])


def test_patterns_agree_with_an_ecma_engine():
    random = Random(0)
    for _ in range(300):
        source = random.choice(["", "^"]) + _pattern(random, 2) + random.choice(["", "$"])
        least, most = random.choice([(0, 99), (0, 2), (3, 4)])
        spec = bare({"type": ["string", "null"], "pattern": source, "minLength": least, "maxLength": most})
        assert not spec.relaxed
        for _ in range(25):
            text = "".join(random.choices("aab1- .\né😀\u2028", k=random.randint(0, 5)))
            expected = regress.Regex(source, "u").find(text) is not None and least <= len(text) <= most
            assert takes(spec, json.dumps(text)) == expected, (source, text)


def test_objects_in_a_tool_are_closed_after_merging():
    a, b = ({"properties": {key: {"type": "integer"}}} for key in "ab")
    merged = in_tool({"allOf": [a, b], "required": ["c"]})
    assert calls(merged, {"b": 1, "c": "x", "a": 2})
    assert not calls(merged, {"c": 1, "d": 1})
    assert calls(in_tool({**a, "additionalProperties": True}), {"d": 1})
    assert calls(in_tool({"properties": {"a": {"type": "object", "properties": {}}}}), {"a": {"d": 1}})
    assert calls(in_tool({"type": "object"}), {"d": 1})
    for nothing in None, {"type": "object", "properties": {}}:
        assert calls(in_tool(nothing), {})
        assert not calls(in_tool(nothing), {"d": 1})
    conditional = in_tool({**a, "if": {"required": ["a"]}, "then": {**b, "required": ["b"]}})
    assert calls(conditional, {"a": 1, "b": 2})
    assert not calls(conditional, {"a": 1})


_REPEATS = {"uniqueItems": True}
RELAXED = {
    "not": ({"not": {"type": "array", **_REPEATS}}, [1, 1], [1, 2]),
    "oneOf": ({"oneOf": [{"maxItems": 2}, _REPEATS]}, [1, 1], [1, 2]),
    "if": ({"if": _REPEATS, "else": {"maxItems": 2}}, [1, 1], [1, 1, 1]),
    "multipleOf": ({"multipleOf": 1e20}, 0, 1),
    "format": ({"type": "str", "format": "regex"}, "a+", "(a"),
    "uniqueItems": ({"type": "list", "uniqueItems": True, "nullable": True}, None, [1, 1]),
    "contains": ({"prefixItems": [True], "contains": {"type": "Int"}, "maxContains": 1}, ["a", 1], [1, 2]),
    "unevaluatedItems": ({"anyOf": [{"prefixItems": [True]}], "unevaluatedItems": False}, [1], [1, 2]),
    "patternProperties": (
        {"patternProperties": {r"\bx": {"type": "int"}}, "additionalProperties": False},
        {"x": 1},
        {"y": 1},
    ),
    "propertyNames": ({"propertyNames": {"minLength": 9000}}, {}, {"xy": 1}),
    "minProperties": ({"minProperties": 2}, {"x": 1, "y": 1}, {"x": 1}),
    "dependentSchemas": (
        {"dependentSchemas": {k: {"required": [k * 2]} for k in "abcdefghij"}},
        {},
        {"j": 1},
    ),
    "dependencies": ({"dependencies": {k: {"required": [k * 2]} for k in "abcdefghij"}}, {}, {"j": 1}),
    "unevaluatedProperties": (
        {"anyOf": [{}], "unevaluatedProperties": {"type": "null"}},
        {"x": None},
        {"x": 1},
    ),
    "pattern": ({"pattern": r"^(a|b)\1$"}, "aa", "ab"),
}


@pytest.mark.parametrize("keyword", RELAXED)
def test_a_keyword_that_is_not_enforced_is_listed_and_checked(keyword, compiler):
    schema, good, bad = RELAXED[keyword]
    spec = in_tool({"properties": {"a": {"$ref": "#/definitions/a"}}, "definitions": {"a": schema}})
    assert ("f", f"/definitions/a/{keyword}", keyword) in [entry[:3] for entry in spec.relaxed]
    assert calls(spec, {"a": good})
    assert not calls(spec, {"a": bad})
    with pytest.raises(SchemaError, match="is not enforced"):
        compiler.compile_json_schema(schema)
    assert keyword in [entry.keyword for entry in compiler.compile_json_schema(schema, relax=True).relaxed]


@pytest.mark.parametrize(
    "pattern", ["a.{24}b", "^((a{99}){99}){99}$", "(" * 5000 + "a" + ")" * 5000], ids=len
)
def test_a_pattern_that_is_too_large_never_reaches_the_masks(pattern):
    try:
        assert [entry.keyword for entry in bare({"pattern": pattern}).relaxed] == ["pattern"]
    except SchemaError as error:  # Too large for the validator as well.
        assert error.pointer == "/pattern"


def test_a_subschema_that_is_used_twice_is_reported_at_both_places():
    twice = {"type": "array", "uniqueItems": True, "enum": ["x"]}
    spec = in_tool({"properties": {"first": twice, "second": twice}})
    pointers = [
        f"/properties/{name}/{word}" for name in ("first", "second") for word in ("enum", "uniqueItems")
    ]
    assert sorted(entry.pointer for entry in spec.relaxed) == pointers
    assert calls(spec, {"first": ["x"], "second": ["x"]})


def test_every_keyword_that_can_be_relaxed_is_among_those_cases():
    with_others = {"enum", "then", "else", "minContains", "maxContains"}
    assert {name for name, keyword in KEYWORDS.items() if keyword.unless} == {*RELAXED, *with_others}


def test_an_enum_without_a_member_of_its_type_checks_the_type_alone():
    spec = in_tool({"properties": {"a": {"type": "integer", "enum": ["1", "2"]}}})
    assert [entry.keyword for entry in spec.relaxed] == ["enum"]
    assert calls(spec, {"a": 1})
    assert not calls(spec, {"a": "1"})


@pytest.mark.parametrize(
    ("schema", "pointer", "reason"),
    [
        ({"type": "strng"}, "/type", "unknown type"),
        ("string", "", "must be an object"),
        ({"minLength": -1}, "/minLength", "whole number"),
        ({"minimum": "1"}, "/minimum", "a number"),
        ({"required": "b"}, "/required", "list"),
        ({"pattern": "(a"}, "/pattern", "never closed"),
        ({"pattern": "(?<=a"}, "/pattern", "regex"),
        ({"enum": ["\ud800"]}, "/enum", "lone surrogate"),
        ({"$ref": "https://example.com/a.json"}, "/$ref", "never fetched"),
        ({"not": {"$ref": "file:///a.json"}}, "/not/$ref", "never fetched"),
        ({"$ref": "#/$defs/b"}, "/$ref", "points at nothing"),
        ({"$dynamicRef": "#a"}, "/$dynamicRef", "not supported"),
        ({"$ref": "#/properties/a"}, "", "cycle"),
        ({"type": "array", "items": {"$ref": "#/properties/a"}, "minItems": 1}, "", "no finite value"),
        ({"type": "integer", "minimum": 0.2, "maximum": 0.8}, "", "no finite value"),
        ({"type": "string", "pattern": "^(ab)+$", "minLength": 3, "maxLength": 3}, "", "no finite value"),
        ({"type": "number", "exclusiveMinimum": float("inf")}, "", "no finite value"),
        ({"type": "number", "maximum": -(10**400)}, "", "no finite value"),
        ({"type": "integer", "minimum": 1e100, "maximum": 1e101}, "", "no finite value"),
        ({"enum": []}, "", "no finite value"),
    ],
)
def test_a_bad_schema_fails_when_compiling_with_its_tool_and_pointer(schema, pointer, reason):
    with pytest.raises(SchemaError, match=reason) as caught:
        in_tool({"type": "object", "properties": {"a": schema}, "required": ["a"]}).parser()
    assert (caught.value.tool, caught.value.pointer) == ("f", f"/properties/a{pointer}")


def _deep(wrap, levels):
    schema = {}
    for _ in range(levels):
        schema = wrap(schema)
    return schema


@pytest.mark.parametrize(
    "make",
    [
        lambda: _deep(lambda inner: {"items": inner}, 10_000),
        lambda: _deep(lambda inner: {"allOf": [inner]}, 150),
        lambda: {"allOf": [{"anyOf": [{"minimum": n}, {"maxLength": n}]} for n in range(40)]},
        lambda: {"description": "x" * (17 << 20)},
    ],
)
def test_a_schema_past_a_limit_is_refused(make):
    with pytest.raises(LimitError):
        bare(make()).parser()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"tools": "f"}, "must be a list"),
        ({"tools": [1]}, r"tools\[0\] must be an object"),
        ({"tools": [{"parameters": {}}]}, "has no name"),
        ({"tools": [tool(), tool()]}, "two tools"),
        ({"tools": [{"type": "web_search"}]}, "only functions"),
        ({"tools": [{"name": "f", "parameters": {"type": "string"}}]}, "no object of arguments"),
        ({"tools": [{"name": "f", "parameters": {"enum": [b"x", {1}]}}]}, "tool 'f'|JSON"),
        ({"tool_choice": "required"}, "no tools"),
        ({"tools": [tool()], "tool_choice": "g"}, "not among the tools"),
        ({"tool_choice": 3}, "tool_choice must be"),
        ({"response_format": {"type": "xml"}}, "response_format must"),
    ],
)
def test_a_bad_request_names_its_cause(options, reason):
    with pytest.raises(SchemaError, match=reason):
        ReplySpec("qwen3", **options).parser()


def test_every_spelling_of_a_tool_gives_one_grammar():
    chat = tool(a="string")
    schema = chat["function"]["parameters"]
    spellings = [
        chat,
        chat["function"],
        [{"type": "function", **chat["function"]}],
        [{"name": "f", "input_schema": OrderedDict(schema)}],
        {"jsonrpc": "2.0", "result": {"tools": [{"name": "f", "inputSchema": schema}]}},
        {"model": "m", "messages": [], "tools": [chat]},
    ]
    assert {ReplySpec("glm47", tools).to_ebnf() for tools in spellings} == {
        ReplySpec("glm47", [chat]).to_ebnf()
    }


def test_every_spelling_of_a_named_choice_gives_one_grammar():
    named = {"type": "function", "function": {"name": "f"}}
    choices = ["f", named, {"type": "function", "name": "f"}, {"type": "tool", "name": "f"}]
    choices.append({"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [named]}})
    assert len({ReplySpec("glm47", [tool(), tool("g")], choice, False).to_ebnf() for choice in choices}) == 1


def test_changing_a_schema_after_compiling_changes_nothing():
    tools = [tool(a={"type": "string", "enum": ["x"]}, b={"type": "array", "items": {"enum": [1]}})]
    parser = ReplySpec("qwen3", tools).parser()
    tools[0]["function"]["parameters"]["properties"]["a"]["enum"][0] = "y"
    tools[0]["function"]["parameters"]["properties"]["b"]["items"]["enum"][0] = 2
    assert stream(parser, [replies.call("qwen3", "f", {"a": "x", "b": [1]})])["tool_calls"]
    assert constrained.parse(replies.call("qwen3", "f", {"a": "y", "b": [2]}), tools, "qwen3")["tool_calls"]


def test_the_short_cut_for_flat_tools_gives_what_the_normalizer_does(monkeypatch):
    def outline(node):
        [shape] = node.shapes
        if hasattr(shape, "properties") and shape.properties:
            members = {name: outline(member) for name, member in shape.properties.items()}
            return members, shape.required, shape.others
        if hasattr(shape, "prefix"):
            return shape.prefix, shape.least, shape.most, len(shape.items.shapes) > 1 or outline(shape.items)
        return sorted(shape.values) if hasattr(shape, "values") else getattr(shape, "others", shape)

    listed = {"type": "string", "enum": ["b", "a", "b"], "description": "x"}
    schema = tool(
        "f", ["a"], a="str", b="float", c=listed, d={"type": "array", "items": listed}, e="dict", f="list"
    )
    schema = schema["function"]["parameters"]
    quick = outline(flat_arguments(schema))
    for module in "normalize", "containers":
        monkeypatch.setattr(f"constrained.schema.{module}.flat_value", lambda schema: None)
    assert quick == outline(Normalizer(schema, "f").run())


@pytest.mark.parametrize(("text", "is_valid"), [('"a"', True), ("null", True), ('"b"', False), ("1", False)])
def test_a_nullable_const_admits_itself_and_null_alone(compiler, text, is_valid):
    grammar = compiler.compile_json_schema({"const": "a", "nullable": True})
    assert admits(grammar, text.encode()) == is_valid
