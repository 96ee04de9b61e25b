"""Errors that are shown to the user in words."""

from collections.abc import Iterable


class MinutelyError(Exception):
    """A failure whose message names the cause and the cure. Commands print it without a traceback."""

    exit_code = 1
    problem_key: str | None = None
    """The key under which it is reported as a problem, if that is the same whichever step meets it."""

    @property
    def cause(self) -> str:
        return str(self).removesuffix(self.cure).rstrip()

    @property
    def cure(self) -> str:
        """The second argument, if it was raised with two."""
        return str(self.args[1]) if len(self.args) == 2 else ""

    def __str__(self) -> str:
        return " ".join(map(str, self.args))


class UsageError(MinutelyError, ValueError):
    """The caller asked for something that cannot work."""

    exit_code = 2


class ConfigError(UsageError):
    """A setting is wrong."""


class Unavailable(MinutelyError):
    """The database or the host cannot do it now (locked, full, down). It is no fault of a job's."""


class FileInUse(MinutelyError):
    """A file cannot be replaced for as long as another program has it open."""


def in_words(error: Exception) -> str:
    """Its message. That of an OSError is made a sentence, which names the file."""
    if not isinstance(error, OSError):
        return str(error)
    place = f"{error.filename}: " if error.filename else ""
    return f"{place}{error.strerror or error}."


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence, with its leading space, that offers the nearest of `choices`, or else a short list."""
    from difflib import get_close_matches

    by_folded = {choice.casefold(): choice for choice in choices}
    if nearest := get_close_matches(word.casefold(), by_folded, n=1):
        return f" Did you mean {by_folded[nearest[0]]!r}?"
    return f" Choose from: {', '.join(sorted(by_folded.values()))}." if 0 < len(by_folded) <= 20 else ""
