"""Where derived files that can be rebuilt are kept."""

from pathlib import Path

from platformdirs import user_cache_path


def get_cache_directory(name: str) -> Path:
    return user_cache_path("pilotage") / name
