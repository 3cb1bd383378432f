"""Seeded random schemas that mix every keyword over few names and values, so that they often interact."""

NAMES = ["a", "b", "ab", "c", ""]
SCALARS = [
    None,
    True,
    False,
    0,
    1,
    2,
    3,
    6,
    -4,
    1.5,
    0.25,
    "",
    "a",
    "b",
    "ab",
    "ba",
    "abc",
    "2031-02-28",
    "é",
]
PATTERNS = ["^a", "b$", "^[ab]+$", "^.{1,2}$", "^(a|ab)$", "^(?!a)", r"\p{Ll}", "c"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def value(random, depth=2):
    kind = random.randrange(4) if depth else 0
    if kind < 2:
        return random.choice(SCALARS)
    if kind == 2:
        return [value(random, depth - 1) for _ in range(random.randint(0, 3))]
    return {name: value(random, depth - 1) for name in random.sample(NAMES, random.randint(0, 3))}


def schema(random, depth=3, theme=None, may_recur=False):
    """`theme` is a type whose keywords it favours. It may refer to the root only below an array or an object."""
    if random.random() < 0.08:
        return {"$ref": "#"} if may_recur and random.random() < 0.6 else random.random() < 0.6
    theme = theme or random.choice(["number", "string", "array", "object", "object"])

    def same():
        return schema(random, depth - 1, theme, may_recur)

    def inner():
        return schema(random, depth - 1, None, True)

    def names():
        return random.sample(NAMES, random.randint(1, 2))

    def count():
        return random.randint(0, 3)

    def bound():
        return random.choice([0, 1, 1.5, 2, 6])

    makers = {
        "type": lambda: random.choice([theme, theme, random.sample(TYPES, 2)]),
        "enum": lambda: [value(random, 1) for _ in range(3)],
    }
    makers |= {
        "number": dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], bound)
        | {"multipleOf": lambda: random.choice([2, 3, 0.5, 0.75]), "type": lambda: "integer"},
        "string": {"minLength": count, "maxLength": count, "pattern": lambda: random.choice(PATTERNS)}
        | {"format": lambda: "date", "const": lambda: random.choice(NAMES)},
        "array": {"minItems": count, "maxItems": count, "uniqueItems": lambda: True}
        | {"items": lambda: {"enum": random.sample(SCALARS, 3)}},
        "object": {"required": names, "minProperties": count, "maxProperties": count}
        | {"dependentRequired": lambda: {name: names() for name in names()}}
        | {"additionalProperties": lambda: False},
    }[theme]
    if depth:
        makers |= dict.fromkeys(
            ["allOf", "anyOf", "oneOf"], lambda: [same() for _ in range(random.randint(2, 3))]
        )
        makers |= {"not": same, "if": same}
    if depth and theme == "array":
        makers |= {"prefixItems": lambda: [inner(), inner()], "contains": inner, "unevaluatedItems": inner}
        makers |= {"items": random.choice([inner, makers["items"]])}
    if depth and theme == "object":
        makers |= {
            "properties": lambda: {name: inner() for name in names()},
            "patternProperties": lambda: {source: inner() for source in random.sample(PATTERNS, 2)},
            "propertyNames": lambda: schema(random, depth - 1, "string"),
            "dependentSchemas": lambda: {random.choice(NAMES): same()},
            "additionalProperties": random.choice([inner, lambda: False]),
            "unevaluatedProperties": random.choice([inner, lambda: False]),
        }
    made = {keyword: makers[keyword]() for keyword in random.sample(list(makers), random.randint(1, 3))}
    if "if" in made:
        made |= {keyword: same() for keyword in random.sample(["then", "else"], random.randint(1, 2))}
    if "contains" in made and random.random() < 0.5:
        made |= {random.choice(["minContains", "maxContains"]): count()}
    return made
