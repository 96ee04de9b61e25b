"""The site's .env, the environment that children get, and keeping secrets out of what is stored."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from minutely.config.mail import KEY_VARIABLE, PASSWORD_VARIABLE
from minutely.errors import ConfigError

SECRET_NAME = "KEY|PASS|SECRET|TOKEN|_PWD"
"""What is found in the name of a variable that holds a secret."""


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}.") from None


def read_env_file(root: Path) -> tuple[dict[str, str], str | None]:
    """The variables of .env, taken literally, and what is wrong with it, if anything."""
    path, variables, fault = root / ".env", {}, None
    try:
        text = read_text(path) if path.exists() else ""
    except ConfigError as error:
        return {}, str(error)
    if re.search(r"(?m)^\s*[^#\s]", text):
        from io import StringIO

        from dotenv.parser import parse_stream

        for binding in parse_stream(StringIO(text)):
            key, value, (source, line) = binding.key, binding.value, binding.original
            if key and value is not None and re.fullmatch(r"[\w.-]+", key) and "\0" not in value:
                variables[key] = value
            elif key or binding.error:
                line += source[: len(source) - len(source.lstrip())].count("\n")
                # The line itself may be a secret.
                fault = fault or f"{path}, line {line}: write it as NAME=value, and close any quotes."
    return variables, fault


def site_variables(root: Path, passed: Iterable[str]) -> dict[str, str]:
    """.env, over those of our own variables that a site may use."""
    names = {KEY_VARIABLE, PASSWORD_VARIABLE, *passed}
    inherited = {
        name: value for name, value in os.environ.items() if name in names or name.startswith("TICK_")
    }
    return inherited | read_env_file(root)[0] | {"TICK_SITE": str(root)}


def child_environment(root: Path, passed: Iterable[str]) -> dict[str, str]:
    """The whole environment of a job or a service."""
    from minutely.system.spawning import base_environment

    return base_environment() | exportable(site_variables(root, passed))


def exportable(variables: Mapping[str, str]) -> dict[str, str]:
    """Spelt so that a child gets UTF-8, whatever the locale that cron gave us."""
    return {name: os.fsdecode(value.encode(errors="surrogateescape")) for name, value in variables.items()}


def redact(text: str, variables: Mapping[str, str]) -> str:
    """`text` without the values of variables named like secrets, or the password of any URL."""
    values = {value.strip() for name, value in variables.items() if re.search(SECRET_NAME, name.upper())}
    for value in variables.values():
        if "://" in value:
            from urllib.parse import unquote

            for found in re.finditer(r"://[^:/@]*:([^/]+)@|[?&]password=([^&]+)", value):
                values |= {found[1] or found[2], unquote(found[1] or found[2])}
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= 6:  # Anything shorter would blot out ordinary words and numbers.
            text = text.replace(value, "***")
    text = re.sub(r"([?&]password=)[^\s&'\"]+", r"\1***", text)
    return re.sub(r"(://[^\s:/@]{0,200}:)[^\s/]{1,500}@", r"\1***@", text)
