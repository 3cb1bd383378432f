"""The package as users get it: a wheel, installed away from the checkout, where nothing can be written."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import huggingface_hub

from .support import FORMATS, GRANITE

ROOT = Path(__file__).parent.parent


def test_the_commands_work_from_a_wheel_with_no_place_for_a_cache(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build"))
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source], check=True)
    subprocess.run(
        [*pip, "install", "--no-deps", "--no-compile", "--target", site, *tmp_path.glob("*.whl")], check=True
    )
    assert {path.stem for path in site.glob("constrained_grammars/*.ebnf")} == set(FORMATS)
    for package in [path.parent for path in site.rglob("__init__.py")]:
        (package / "__pycache__").touch()  # Permissions wouldn't stop root.
    environment = os.environ | {
        "PYTHONPATH": str(site),
        "XDG_CACHE_HOME": os.devnull,
        "NUMBA_CACHE_DIR": os.devnull,
    }
    environment["HF_HOME"] = huggingface_hub.constants.HF_HOME

    def run(*arguments, stdin=""):
        command = [sys.executable, *arguments]
        done = subprocess.run(
            command, input=stdin, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    script, tools = site / "bin" / "constrained", ROOT / "examples" / "tools.json"
    where = "from constrained.tokens import jit; print(jit.__file__, jit._CAN_CACHE)"
    assert run("-c", where).split() == [str(site / "constrained/tokens/jit.py"), "False"]
    assert run(script, "compile", tools, "--format", "gemma4").startswith("root ::=")
    assert "Oslo" in run(script, "parse", tools, "--format", "pythonic", stdin="[get_weather(city='Oslo')]")
    assert "get_weather" in run(script, "generate", "--model", GRANITE, "--tools", tools, "Weather in Oslo?")
