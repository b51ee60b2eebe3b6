"""What the pages and `check` say, in English or in Chinese."""

import os
import tomllib
from functools import cache
from pathlib import Path

CHINESE = Path(__file__).parent / "data" / "zh.toml"


@cache
def _phrases(language: str) -> dict[str, str]:
    return tomllib.loads(CHINESE.read_text("utf-8")) if language == "zh" else {}


def say(language: str, phrase: str, **values: object) -> str:
    said = _phrases(language).get(phrase, phrase)
    return said.format(**values) if values else said


def of_terminal() -> str:
    chosen = filter(None, map(os.environ.get, ("LANGUAGE", "LC_ALL", "LC_MESSAGES", "LANG")))
    return next(chosen, "en")[:2]
