"""Taking the secrets out of tick.toml, and leaving all else as its author wrote it."""

import re
import tomllib
from contextlib import suppress

from minutely.config.environment import SECRET_NAME, redact
from minutely.errors import UsageError

IN_CONFIG = " in tick.toml"
# Up to the line's end if the quotes are not closed, since a broken file is backed up too.
STRING = r"""(?:"{3}[\s\S]*?"{3}|'{3}[\s\S]*?'{3}|"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|[^\n]*)"""
_NAMES = rf"heartbeat|[A-Z0-9_]*(?:{SECRET_NAME})[A-Z0-9_]*|(?i:\w*(?:password|secret|token|api_key))"
_SETTING = re.compile(rf"""(?<![\w-])(({_NAMES})["']?[ \t]*=[ \t]*)(?=["']|https?:){STRING}""")
_IN_QUERY = re.compile(r"""([?&](?:ssl)?password=)[^\s&"']+""")


def withhold(config: str) -> tuple[str, list[str]]:
    """The text without them, and what they were."""
    text = _IN_QUERY.sub(r"\1***", redact(config, {}))
    names = ["the password in a URL"] if text != config else []

    def blank(setting: re.Match[str]) -> str:
        if setting[0] == f'{setting[1]}""':
            return setting[0]
        names.append(setting[2])
        return f'{setting[1]}""'

    text = _SETTING.sub(blank, text)
    if _parses(config) and not _parses(text):
        raise UsageError(
            "What looks like a secret cannot be taken out of tick.toml. Move it to .env, or give --secrets."
        )
    return text, [name + IN_CONFIG for name in dict.fromkeys(names)]


def _parses(text: str) -> bool:
    with suppress(tomllib.TOMLDecodeError, RecursionError):
        tomllib.loads(text)
        return True
    return False
