"""The manual's examples run, and its tables are the code's."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import constrained
from constrained.grammar.format import load_format
from constrained.schema import keywords

from . import replies
from .support import FORMATS, tool

ROOT = Path(__file__).parent.parent


def examples(page, language):
    return "\n".join(
        re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    )


def test_the_readme(capsys):
    exec(examples("README.md", "python"), {})
    assert capsys.readouterr().out == """{'name': 'get_weather', 'arguments': '{"city": "Oslo"}'}\n"""


@pytest.mark.parametrize(
    ("page", "last"), [("library", "draft"), ("drafts", "table"), ("transformers", "parser")]
)
def test_a_page(page, last):
    names = {}
    exec(examples(f"docs/{page}.md", "python"), names)  # It makes its own assertions.
    assert last in names


def test_the_grammar_file(tmp_path):
    (tmp_path / "mine.ebnf").write_text(examples("docs/grammar-files.md", "ebnf"))
    message = constrained.parse(
        replies.reply("glm45", [("f", {"a": 1})]), [tool(a="int")], str(tmp_path / "mine.ebnf")
    )
    assert message["tool_calls"][0]["function"] == {"name": "f", "arguments": '{"a": 1}'}


def test_add_a_model(tmp_path):
    """Each command prints the lines under it, where ... stands for any."""
    (tmp_path / "acme.ebnf").write_text(examples("docs/add-a-model.md", "ebnf"))
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    runs = re.findall(
        r"^\$ (.*)\n((?:[^$\n].*\n)*)", examples("docs/add-a-model.md", "console"), re.MULTILINE
    )
    assert len(runs) == 3
    for command, shown in runs:
        done = subprocess.run(
            command, shell=True, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
        )
        assert re.fullmatch(re.escape(shown).replace(re.escape("...\n"), "(?:.*\n)+"), done.stdout), done
        assert done.returncode == ("differs" in shown)


def test_the_table_of_families():
    page = (ROOT / "docs/replies.md").read_text(encoding="utf-8")
    for format in map(load_format, FORMATS):
        [row] = re.findall(rf"^\| [^|]*`{format.name}`.*", page, re.MULTILINE)
        assert all(f"`{alias}`" in row for alias in format.aliases)
        assert ("‡" in row) == (not format.reasoning_opener)


def test_the_table_of_keywords():
    page = (ROOT / "docs/schemas.md").read_text(encoding="utf-8")
    assert keywords.table() in page
