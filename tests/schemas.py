"""Seeded random schemas, each with a way to make its valid instances."""

KEYS = ["a", "ab", "abc", "name", "arguments", "id", "城市", "é", "x y", 'q"', "b\\", "😀"]
PIECES = [
    "x",
    "Paris",
    " ",
    "\n",
    "\t",
    '"',
    "\\",
    "<",
    ">",
    "</",
    "/",
    "é",
    "玉米",
    "😀",
    "\x01",
    "}",
    "]",
    ",",
    "`",
]
PATTERNS = [
    (r"^[a-z]+-\d{2}$", ["ab-12", "z-00"]),
    (r"\d", ["a1b", "7x", "x\n9é"]),
    (r"^(ab|é)*$", ["", "abéab", "éé"]),
    (r"^[^<]{2,4}$", ["玉米", 'a"b', "😀\n😀x"]),
    (r"^<\w+>$", ["<b>", "<arg>"]),
]


def text(random, least=0, most=6):
    size = random.randint(least, most)
    return "".join(random.choices(PIECES, k=size))[:size]


def schema(random, depth=2, in_pair=False):
    """A schema and a function that makes an instance. `in_pair` keeps a raw string apart from other types."""
    kinds = ["string", "length", "pattern", "enum", "integer", "number", "range", "boolean", "null", "const"]
    kind = random.choice(
        kinds + ["array", "tuple", "object", "object", "map", "union", "tagged", "tree"] * (depth > 0)
    )
    if kind == "string":
        return {"type": "string"}, lambda: text(random)
    if kind == "length":
        least = random.randint(0, 3)
        most = least + random.choice([0, 2, 9, 400])
        return {"type": "string", "minLength": least, "maxLength": most}, lambda: text(
            random, least, min(most, 12)
        )
    if kind == "pattern":
        pattern, examples = random.choice(PATTERNS)
        lengths = [len(example) for example in examples]
        bounds = random.choice([{}, {"minLength": min(lengths), "maxLength": max(lengths)}])
        return {"type": "string", "pattern": pattern, **bounds}, lambda: random.choice(examples)
    if kind == "enum":
        members = random.sample([*KEYS, "", 1, 12, -0.5, True, None, [1, "a"], {"a": None}], 4)
        return {"enum": members}, lambda: random.choice(members)
    if kind == "integer":
        return {"type": "integer"}, lambda: random.choice([0, -7, 2**70, random.randint(-9999, 9999)])
    if kind == "number":
        return {"type": "number"}, lambda: random.choice([0, -0.25, 1e-07, 3e20, random.uniform(-999, 999)])
    if kind == "range":
        low, width = random.choice([-120, -1, 0, 7, 95]), random.choice([2, 10, 1234])
        if random.random() < 0.5:
            bounds = {"exclusiveMinimum": low, "maximum": low + width}
            return {"type": "integer", **bounds}, lambda: random.randint(low + 1, low + width)
        bounds = {"minimum": low + 0.25, "exclusiveMaximum": low + width}
        return {"type": "number", **bounds}, lambda: random.choice(
            [low + 0.25, low + 1, random.uniform(low + 0.5, low + 1)]
        )
    if kind == "boolean":
        return {"type": "boolean"}, lambda: random.random() < 0.5
    if kind == "null":
        return {"type": ["null", "integer"]}, lambda: random.choice([None, 3])
    if kind == "const":
        return {"const": "玉米"}, lambda: "玉米"
    if kind == "object":
        return record(random, depth - 1)
    inner, make = schema(random, depth - 1)
    if kind == "array":
        least = random.randint(0, 2)
        bounds = {"minItems": least, **random.choice([{}, {"maxItems": least + 2}])}
        return {"type": "array", "items": inner, **bounds}, lambda: [
            make() for _ in range(least + random.randint(0, 2))
        ]
    if kind == "tuple":
        items = {"prefixItems": [inner, {"type": "boolean"}], "items": False}
        return {"type": "array", **items}, lambda: [make(), True][: random.randint(0, 2)]
    if kind == "map":
        shape = {"type": "object", "properties": {"ab": {"type": "null"}}, "additionalProperties": inner}
        return shape, lambda: {key: None if key == "ab" else make() for key in random.sample(KEYS, 2)}
    if kind == "union":
        options = [{"type": "array", "items": inner}, {"type": "string"}, {"type": "integer", "minimum": 10}]
        digits = "9" if in_pair or getattr(random, "is_all_raw", False) else "42"
        return {"anyOf": options}, lambda: random.choice([[make()], "x" + text(random), 42, digits])
    if kind == "tagged":
        options = [
            {"type": "object", "properties": {"id": {"const": tag}, "a": value}, "required": ["id", "a"]}
            for tag, value in (("one", inner), ("other", {"type": "integer"}))
        ]
        return {"oneOf": options}, lambda: random.choice(
            [{"a": make(), "id": "one"}, {"id": "other", "a": 5}]
        )

    def tree(levels):
        return {
            "kids": [tree(levels - 1) for _ in range(random.randint(0, levels))],
            **random.choice([{"n": 1}, {"s": "x"}]),
        }

    return {"$ref": "#/$defs/tree"}, lambda: tree(2)


TREE = {
    "anyOf": [
        {
            "type": "object",
            "properties": {"kids": {"type": "array", "items": {"$ref": "#/$defs/tree"}}, key: {"type": kind}},
            "required": [key],
        }
        for key, kind in (("n", "integer"), ("s", "string"))
    ]
}


def record(random, depth, in_pair=False):
    members = {
        key: schema(random, depth, in_pair) for key in random.sample(KEYS, random.choice([1, 2, 3, 6]))
    }
    required = [key for key in members if random.random() < 0.5]
    shape = {
        "type": "object",
        "properties": {key: member[0] for key, member in members.items()},
        "required": required,
    }

    def make():
        keys = [key for key in members if key in required or random.random() < 0.6]
        if not getattr(random, "keeps_order", False):
            random.shuffle(keys)
        return {key: members[key][1]() for key in keys}

    return shape, make


def tools(random):
    """Three tools, and a function that makes a valid call as (name, arguments)."""
    makers, declared = {}, []
    for name in random.sample(["f", "f_g", "get.weather", "查询", "tool_call"], 3):
        shape, makers[name] = record(random, 2, in_pair=True)
        if random.random() < 0.2:
            shape["additionalProperties"] = {"type": "integer"}
        declared.append(
            {"type": "function", "function": {"name": name, "parameters": {**shape, "$defs": {"tree": TREE}}}}
        )
    return declared, lambda: (name := random.choice(list(makers)), makers[name]())
