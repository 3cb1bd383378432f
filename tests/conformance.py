"""Checks recorded replies: parsed whole, streamed byte by byte, and walked under the masks.

    python -m tests.conformance FOLDER

FOLDER holds cases/cases.jsonl and formats/samples.jsonl. If it has formats/templates too, each
template that a sample names must be detected as that sample's format.
"""

import argparse
import json
import re
import sys
from pathlib import Path

from transformers import AutoTokenizer

import constrained
from constrained.grammar.format import load_format

from .support import FORMATS, GRANITE, admits, bytewise, plain, same, stream


def outcome(run):
    try:
        return plain(run())
    except constrained.ParseError:
        return None


def faults(case, tokenizer, compiler):
    """The ways in which one case or sample goes wrong."""
    suffix = re.search(r":\w+", case.get("stop", ""))
    name = case["format"] + (f"?suffix={suffix[0]}" if suffix else "")
    format, text, expected = load_format(name), case["completion"], case.get("expected")
    choice = case.get("tool_choice", "auto")
    whole = outcome(lambda: constrained.parse(text, case["tools"], name, choice, case["reasoning"]))
    if not same(whole, expected):
        yield f"parsed as {whole}"
    prefixes = {format.reasoning_opener if case["reasoning"] else ""}
    if "prompt_tail" in case:
        prefixes.add(format.prefix_of(case["prompt_tail"]))
        if case["stop"] not in format.stop:
            yield f"{case['stop']} doesn't stop it"
    for prefix in prefixes:
        grammar = compiler.compile(constrained.ReplySpec(name, case["tools"], choice, prefix=prefix))
        streamed = outcome(lambda grammar=grammar: stream(grammar.parser(), bytewise(text)))
        if not same(streamed, expected):
            yield f"after {prefix!r}, streamed as {streamed}"
        if admits(grammar, tokenizer.encode(text, add_special_tokens=False)) != (expected is not None):
            yield f"after {prefix!r}, the masks {'refuse' if expected else 'admit'} it"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    tokenizer = AutoTokenizer.from_pretrained(GRANITE)
    compiler = constrained.Compiler(tokenizer)
    failed, templates = 0, {}
    for path in "cases/cases.jsonl", "formats/samples.jsonl":
        with open(folder / path, encoding="utf-8") as file:
            cases = [
                case for case in map(json.loads, file) if case["format"] in FORMATS and not case.get("lossy")
            ]
        wrong = {case["id"]: found for case in cases if (found := list(faults(case, tokenizer, compiler)))}
        for name, found in wrong.items():
            print(f"{name}: {'; '.join(found)}")
        print(f"{path}: {len(cases) - len(wrong)} of {len(cases)} right")
        failed += len(wrong)
        templates |= {case["template"]: case["format"] for case in cases if case.get("template")}
    if (folder / "formats/templates").is_dir():
        right = 0
        for name, format in templates.items():
            tokenizer.chat_template = (folder / "formats/templates" / name).read_text(encoding="utf-8")
            found = constrained.Compiler(tokenizer, "auto").format
            right += found.partition("?")[0] == format
            print(f"{name}: detected as {found}")
        print(f"templates: {right} of {len(templates)} right")
        failed += len(templates) - right
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
