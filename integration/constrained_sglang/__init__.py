"""constrained as an SGLang plugin. It is idle unless the grammar backend is `constrained`."""

NAME = "constrained"


def register() -> None:
    """SGLang calls this in each of its processes, before it reads its flags."""
    from .seams import install

    install()
