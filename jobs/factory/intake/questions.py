"""Refusing a file, and wording a question with the options that answer it."""

import json
import re

from jobs.factory.intake.settings import OPTIONS
from minutely import MinutelyError


class Refused(MinutelyError):
    """Nothing of a file, or a record, was taken. `reasons` has each open question and each fault."""

    def __init__(self, subject: str, *reasons: str) -> None:
        self.subject, self.reasons = subject, reasons
        super().__init__(subject, *reasons)

    def __str__(self) -> str:
        if len(self.reasons) == 1:
            return f"{self.subject}: {self.reasons[0]}"
        return "\n".join([f"{self.subject}:", *self.reasons]).replace("\n", "\n  ")


def question(text: str, *answers: str) -> str:
    return "\n  ".join([text, *answers])


def answer(meaning: str, **options: object) -> str:
    """One way to settle a question: what it means, its options, and its lines for an inbox folder."""
    typed = " ".join(word for key, value in options.items() for word in _typed(key, value))
    lines = " and ".join(f"{key} = {_toml(value)}" for key, value in options.items())
    return f"{meaning}: {typed}   (inbox: {lines})"


def _typed(key: str, value: object) -> list[str]:
    flag, _, takes_value = OPTIONS[key][0].partition(" ")
    if not takes_value:
        return [flag if value is True else f"--{value}"]
    if not isinstance(value, dict):
        return [flag, _quoted(str(value))]
    pairs = [(name, one) for name, each in value.items() for one in (each if type(each) is list else [each])]
    return [word for name, one in pairs for word in (flag, _quoted(f"{name}={one}"))]


def _quoted(word: str) -> str:
    """Double quotes suit every shell, but a POSIX one would expand $ and the like inside them."""
    if re.fullmatch(r"[\w=.:/-]+", word):
        return word
    return "'" + word.replace("'", "'\\''") + "'" if re.search(r'[$`"\\!]', word) else f'"{word}"'


def _toml(value: object) -> str:
    if not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    keys = [key if re.fullmatch(r"[\w-]+", key, re.ASCII) else _toml(key) for key in value]
    pairs = zip(keys, value.values(), strict=True)
    return "{ " + ", ".join(f"{key} = {_toml(each)}" for key, each in pairs) + " }"
