"""Granite on the real server, on the CPU rig: engine steps under each kind of draft, and the calls' quality.

make bench-vllm BFCL=file, or make bench-sglang BFCL=file

It counts and never times. It fails if drafts change a call, or if a call of ours is invalid or leaks.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jsonschema_rs
import openai

import constrained
from tests.servers import SERVER, of_server

from .workloads import MODEL, arguments, read_bfcl

server = of_server("server")
_LEAK = re.compile(r'</?tool_call>|"arguments"\s*:')


def ask_all(url: str, requests: list[dict[str, Any]], **options: Any) -> list[Any]:
    """A choice for each request, or the error."""
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, timeout=3000)

    def ask(request: dict[str, Any]) -> Any:
        fields = {
            name: request[name] for name in ("messages", "tools", "tool_choice", "seed") if name in request
        }
        try:
            return client.chat.completions.create(model=MODEL, max_tokens=160, **fields, **options).choices[0]
        except openai.APIStatusError as error:
            return error

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(ask, requests))


def calls_of(choice: Any) -> list[tuple[str, str]]:
    return [(call.function.name, call.function.arguments) for call in choice.message.tool_calls or ()]


def steps(requests: list[dict[str, Any]]) -> bool:
    """Requests share the engine's steps, so each one's are counted: those in which it gained tokens."""
    results = {}
    for name, flags in {"no drafts": (), **server.DRAFTS}.items():
        with server.serve(*server.OURS, *flags) as url:
            calls = [calls_of(choice) for choice in ask_all(url, requests, temperature=0)]
            count = server.steps(url)
            results[name] = calls, count
            plain, most = results["no drafts"]
            same = sum(left == right for left, right in zip(calls, plain, strict=True))
            tokens = server.tokens(url)
            print(
                f"{name:18}{same} of {len(calls)} the same, {sum(map(len, calls))} calls, {tokens:.0f} tokens, "
                f"{count:.0f} steps, {most / count:.2f}x fewer",
                flush=True,
            )
    return all(calls == plain for calls, _ in results.values())


def is_valid(name: str, text: str, tools: Any) -> bool:
    """By the schema as it is written, less the keywords that no value could meet."""
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
    try:
        value = json.loads(text)
        errors = jsonschema_rs.validator_for(schemas[name], offline=True).iter_errors(value)
    except (KeyError, ValueError):
        return False
    void = {
        pointer
        for tool, pointer, keyword, _ in constrained.ReplySpec("granite4", tools).relaxed
        if (tool, keyword) == (name, "enum")
    }
    return all("/" + "/".join(map(str, error.schema_path)) in void for error in errors)


def quality(name: str, flags: tuple[str, ...], requests: list[dict[str, Any]]) -> bool:
    counts = Counter(
        dict.fromkeys(["finished calls", "invalid", "leaks", "cut", "required, no call", "errors"], 0)
    )
    with server.serve(*flags) as url:
        choices = ask_all(url, requests, temperature=1)
    for request, choice in zip(requests, choices, strict=True):
        if isinstance(choice, Exception):
            print(f"  {request['id']}: {choice}")
            counts["errors"] += 1
            continue
        calls, is_cut = calls_of(choice), choice.finish_reason == "length"
        counts["finished calls"] += len(calls)
        counts["invalid"] += sum(not is_valid(*call, request["tools"]) for call in calls)
        counts["leaks"] += bool(_LEAK.search(choice.message.content or ""))
        counts["cut"] += is_cut
        counts["required, no call"] += request["tool_choice"] == "required" and not calls
    print(f"{name:18}" + "; ".join(f"{what}: {number}" for what, number in counts.items()), flush=True)
    return not (counts["invalid"] or counts["leaks"])


def main() -> None:
    parser = arguments(__doc__, 60)
    parser.add_argument(
        "--parts", nargs="+", default=["steps", "ours", "stock"], choices=["steps", "ours", "stock"]
    )
    options = parser.parse_args()
    requests = read_bfcl(options.bfcl, options.seed)[: options.requests]
    sampled = [
        r | {"tool_choice": ["auto", "required"][index % 2], "seed": index}
        for index, r in enumerate(requests)
    ]
    is_same = "steps" not in options.parts or steps(requests[: options.requests // 3])
    is_clean = "ours" not in options.parts or quality("constrained", server.OURS, sampled)
    if "stock" in options.parts:
        quality(f"stock {SERVER}", server.STOCK, sampled)
    if not (is_same and is_clean):
        raise SystemExit("drafts changed a call, or a call was invalid or leaked")


if __name__ == "__main__":
    main()
