"""Wrapping a server's functions, and checking that they are still what a plugin takes them for."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from functools import wraps
from importlib.metadata import version
from typing import Any

from ..errors import ConstrainedError


def check(server: str, tested: str, needed: Mapping[str, str]) -> None:
    """`needed` has each `module:name`, with those of its parameters or members that are used."""
    for path, members in needed.items():
        try:
            found = pkgutil.resolve_name(path)
            known = set(inspect.signature(found).parameters)
            if inspect.isclass(found):
                known |= {*dir(found), *getattr(found, "__private_attributes__", ())}
            missing = [f"{path} has no {member}" for member in members.split() if member not in known]
        except (AttributeError, ImportError):
            missing = [f"{path} is gone"]
        if missing:
            package = server.lower()
            raise ConstrainedError(
                f"constrained can't run on this {server}, {version(package)}: {missing[0]}. "
                f"Install {package}=={tested}"
            )


def wrap(path: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` gets the original function, and then its arguments."""
    home, _, name = path.replace(":", ".").rpartition(".")
    owner = pkgutil.resolve_name(home)
    member = inspect.getattr_static(owner, name)
    kind = type(member) if isinstance(member, classmethod | staticmethod) else None
    original = member.__func__ if kind else member

    @wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, kind(wrapped) if kind else wrapped)
