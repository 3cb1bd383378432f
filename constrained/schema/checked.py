"""A schema that has passed its checks: its shapes, and a validator for what the masks leave out."""

from __future__ import annotations

import json
from typing import Any

from ..errors import LimitError, SchemaError
from .dialect import Part, escape, subschemas
from .flat import flat_arguments
from .keywords import KEYWORDS, Relaxed
from .normalize import Normalizer
from .references import Document
from .shapes import Node

_STEP_BYTES = 160  # of shapes and patterns, which can be far larger than their text


class Schema:
    """Keeps no reference to the value that it was read from. `tool` turns on the rules for tools."""

    __slots__ = ("_validator", "node", "relaxed", "size", "terms", "tool")

    def __init__(self, schema: Any, tool: str | None, size: int) -> None:
        self.tool = tool
        self.size = size  # in bytes, roughly
        self.terms: dict[Any, Any] = {}  # what the grammar stage has made of it
        self.relaxed: tuple[Relaxed, ...] = ()
        self._validator: Any = None
        node = None if tool is None else flat_arguments(schema)
        self.node = node or self._read(schema)

    def _read(self, schema: Any) -> Node:
        try:
            normalizer = Normalizer(schema, self.tool)
            node = normalizer.run()
            self.size += _STEP_BYTES * normalizer.steps
            self.relaxed = tuple(normalizer.relaxed.values())
            needs_validator = any(relaxed.keyword != "enum" for relaxed in self.relaxed)
            self._validator = (
                _validator(normalizer.document, normalizer.void_enums) if needs_validator else None
            )
        except RecursionError:
            raise LimitError("the schema is nested too deeply", tool=self.tool) from None
        except SchemaError as error:
            raise type(error)(error.reason, error.pointer, self.tool) from None
        return node

    @property
    def needs_validation(self) -> bool:
        return self._validator is not None

    def violation(self, text: str) -> str | None:
        """How the JSON `text`, which the automaton has accepted, breaks a relaxed keyword."""
        if self._validator is None:
            return None
        try:
            error = next(self._validator.iter_errors(json.loads(text)), None)
        except (RecursionError, ValueError) as failure:
            return f"can't be validated: {failure}"
        if error is None:
            return None
        keyword = next((step for step in reversed(error.schema_path) if step in KEYWORDS), "false")
        pointer = "".join(f"/{escape(str(step))}" for step in error.instance_path)
        return f"breaks {keyword!r}{f' at {pointer}' if pointer else ''}: {error.message:.200}"


def _validator(document: Document, void_enums: set[str]) -> Any:
    """Rewrites the schema in draft 2020-12, with the target of each `$ref` under `$defs`."""
    import jsonschema_rs  # Only relaxed schemas pay for loading it.

    targets = [document.root]
    numbers = {"": 0}

    def rewrite(schema: Any, pointer: str) -> Any:
        if isinstance(schema, bool):
            return schema
        words = document.words(Part(schema, pointer))
        if pointer in void_enums:
            del words["enum"]
        for container, key, part in subschemas(words, pointer):
            container[key] = rewrite(*part)
        if "$ref" in words:
            target = document.resolve(words["$ref"], pointer)
            if numbers.setdefault(target.pointer, len(targets)) == len(targets):
                targets.append(target)
            words["$ref"] = f"#/$defs/{numbers[target.pointer]}"
        return words

    definitions = {str(number): rewrite(*target) for number, target in enumerate(targets)}
    try:
        return jsonschema_rs.Draft202012Validator(
            {"$ref": "#/$defs/0", "$defs": definitions}, validate_formats=True, offline=True
        )
    except jsonschema_rs.ValidationError as error:
        steps = [str(step) for step in error.instance_path]
        base = targets[int(steps[1])].pointer if steps[:1] == ["$defs"] and len(steps) > 1 else ""
        raise SchemaError(error.message, base + "".join(f"/{escape(step)}" for step in steps[2:])) from None
    except ValueError as error:
        raise SchemaError(str(error), "") from None
