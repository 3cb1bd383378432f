from ..servers.conftest import front_end, replay

__all__ = ["front_end", "replay"]
