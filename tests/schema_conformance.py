"""Holds the masks to the JSON Schema Test Suite, and takes random walks under real schemas.

    python -m tests.schema_conformance FOLDER

FOLDER holds json-schema-test-suite/ and MaskBench's schemas.jsonl.gz.
"""

import argparse
import gzip
import json
import sys
from collections import Counter
from pathlib import Path
from random import Random

import jsonschema_rs
from tqdm import tqdm

import constrained

from . import vocabularies, walks
from .support import admits


def compiled(compiler, schema):
    try:
        return compiler.compile_json_schema(schema), "enforced"
    except constrained.SchemaError as error:
        kinds = {"never fetched": "remote", "can satisfy": "unsatisfiable", "is not enforced": "relaxed"}
        return None, next((kind for words, kind in kinds.items() if words in str(error)), "refused")


def suite(compiler, groups):
    """Gives the faults."""
    schemas, valid = Counter(), Counter()
    for name, group in groups.items():
        grammar, fate = compiled(compiler, group["schema"])
        # These schemas name a metaschema that is a remote document.
        fate = "remote" if name.startswith("vocabulary") else fate
        schemas[fate] += 1
        for test in group["tests"] if fate != "remote" else ():
            is_admitted = grammar is not None and admits(grammar, list(json.dumps(test["data"]).encode()))
            valid[is_admitted] += test["valid"]
            if is_admitted and not test["valid"]:
                yield f"{name}: admits {test['description']}"
    local = len(groups) - schemas.pop("remote", 0)
    print(
        f"{local} schemas without remote references:",
        *(f"{n / local:.1%} {fate};" for fate, n in schemas.most_common()),
    )
    print(
        f"{valid[True]} of their {valid.total()} valid instances are admitted: {valid[True] / valid.total():.1%}"
    )


def random_walks(compiler, cases, count):
    finished = 0
    for name, (schema, starts) in tqdm(cases.items(), leave=False, disable=None):
        grammar, _ = compiled(compiler, schema)
        try:
            validator = grammar and jsonschema_rs.validator_for(schema, validate_formats=True, offline=True)
        except ValueError:  # It breaks its metaschema, or its references are loose. The walks must still end.
            validator = None
        for seed in range(count) if grammar else ():
            random = Random(f"{name} {seed}")
            try:
                text = walks.instance(random, grammar, json.dumps(random.choice(starts)) if starts else "")
            except AssertionError as error:
                yield f"{name}: {error}"
                break
            finished += validator is not None
            if validator and (error := next(validator.iter_errors(json.loads(text)), None)):
                yield f"{name}: {error.message:.200} at {error.schema_path}"
                break
    print(f"{finished} random walks were finished and validated")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--walks", type=int, default=4, help="for each schema")
    options = parser.parse_args()
    compiler = constrained.Compiler(vocabularies.byte_level())
    groups = {
        f"{path.stem}: {group['description']}": group
        for path in sorted((options.folder / "json-schema-test-suite").rglob("*.json"))
        for group in json.loads(path.read_bytes())
    }
    with gzip.open(options.folder / "schemas.jsonl.gz", "rt", encoding="utf-8") as file:
        real = {row["id"]: row for row in map(json.loads, file)}
    cases = {
        name: (row["schema"], [test["data"] for test in row["tests"]])
        for name, row in (groups | real).items()
        if not name.startswith("vocabulary")
    }
    faults = [*suite(compiler, groups), *random_walks(compiler, cases, options.walks)]
    print(*faults, f"{len(faults)} faults", sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
