"""Checks recorded replies: parsed whole, streamed byte by byte, and walked under the masks.

    python -m tests.conformance FOLDER

FOLDER holds cases/cases.jsonl and formats/samples.jsonl. If it has formats/templates too, each
template that a sample names must be detected as that sample's format, and calls from data/bfcl.jsonl.gz
that it renders must come back exactly.
"""

import argparse
import gzip
import json
import re
import sys
from collections import Counter
from itertools import islice
from pathlib import Path
from random import Random

from transformers import AutoTokenizer

import constrained
from constrained.grammar.format import load_format
from constrained.probes import PROBES, Probe

from . import replies
from .support import GRANITE, admits, bytewise, plain, same, stream


def outcome(run):
    try:
        return plain(run())
    except constrained.ParseError:
        return None


def faults(case, tokenizer, compiler):
    """The ways in which one case or sample goes wrong."""
    suffix = re.search(r":\w+(?=｜>)", case.get("stop", ""))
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


def valid_calls(path):
    """BFCL's reference calls, each with its tool, in a random order. A few break their own schema."""
    with gzip.open(path, "rt", encoding="utf-8") as file:
        requests = list(map(json.loads, file))
    Random(0).shuffle(requests)
    for request in requests:
        tools = {tool["function"]["name"]: tool for tool in request["tools"]}
        for call in request["calls"][:1]:
            tool, text = tools[call["name"]], replies.call("qwen3", call["name"], call["arguments"])
            if outcome(lambda tool=tool, text=text: constrained.parse(text, [tool], "qwen3")):
                yield tool, call


def leaves(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return [value] if inner is None else [leaf for item in inner for leaf in leaves(item)]


def loss(template, arguments):
    """Why a template's rendering doesn't hold these arguments, if it doesn't."""
    texts = "".join(value for value in arguments.values() if isinstance(value, str))
    if template == "pythonic.jinja" and not all(isinstance(value, str) for value in arguments.values()):
        return "the template quotes every value"
    signs = {"pythonic.jinja": '"\\', "lfm2_vl.jinja": '"\\', "lfm2.jinja": "'\\"}.get(template, "")
    if any(sign in texts for sign in signs):
        return "the template escapes nothing"
    if template == "minimax_m3.jinja" and None in leaves(arguments):
        return "the template leaves nulls out"
    return None


def round_trips(template, compiler, tokenizer, calls):
    """Counts the calls that come back from the template, parsed and under the masks, and those that don't."""
    format, counts = load_format(compiler.format), Counter()
    for index, (tool, call) in enumerate(calls):
        probe = Probe(str(index), (call["name"],), (call["arguments"],), tool=tool)
        reading, grammar = compiler._evidence.prober.read(format, probe), compiler.compile_tools([tool])
        if reading is None:
            counts["the template fails"] += 1
            continue
        found = outcome(lambda g=grammar, r=reading: stream(g.parser(), [r.reply]))
        is_exact = same(found, {"reasoning": None, "content": None, "tool_calls": [call]})
        if is_exact and admits(grammar, tokenizer.encode(reading.reply, add_special_tokens=False)):
            counts["exact"] += 1
        else:
            counts[verdict := loss(template, call["arguments"]) or "wrong"] += 1
            if verdict == "wrong":
                print(f"{template}: {reading.reply!r} gives {found}: {reading.difference}")
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    tokenizer = AutoTokenizer.from_pretrained(GRANITE)
    compiler = constrained.Compiler(tokenizer)
    failed, templates = 0, {}
    for path in "cases/cases.jsonl", "formats/samples.jsonl":
        with open(folder / path, encoding="utf-8") as file:
            cases = [case for case in map(json.loads, file) if not case.get("lossy")]
        wrong = {case["id"]: found for case in cases if (found := list(faults(case, tokenizer, compiler)))}
        for name, found in wrong.items():
            print(f"{name}: {'; '.join(found)}")
        print(f"{path}: {len(cases) - len(wrong)} of {len(cases)} right")
        failed += len(wrong)
        templates |= {case["template"]: case["format"] for case in cases if case.get("template")}
    if (folder / "formats/templates").is_dir():
        right, calls = 0, list(islice(valid_calls(folder / "data/bfcl.jsonl.gz"), 200))
        for name, format in templates.items():
            tokenizer.chat_template = (folder / "formats/templates" / name).read_text(encoding="utf-8")
            compiler = constrained.Compiler(tokenizer, "auto")
            counts, found = round_trips(name, compiler, tokenizer, calls), load_format(compiler.format)
            readings = {probe.title: compiler._evidence.prober.read(found, probe) for probe in PROBES}
            differs = [title for title, reading in readings.items() if reading and reading.difference]
            right += found.name == format and not counts["wrong"]
            print(f"{name}: {found}; calls: {dict(counts)}" + f"; differs in {differs}" * bool(differs))
        print(f"templates: {right} of {len(templates)} right")
        failed += len(templates) - right
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
