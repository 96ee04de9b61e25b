"""The one form in which anything that is wrong with a site travels, from where it is found to the user."""

import msgspec

from minutely.errors import MinutelyError

DATABASE = "database"
"""The key of the problem that the database cannot be used."""


def failure_key(job: str) -> str:
    """The key of the problem that jobs of that name have failed for good."""
    return f"failed {job}"


class Problem(msgspec.Struct, frozen=True):
    key: str
    """The same for as long as the problem lasts, so that it is reported once."""
    cause: str
    cure: str = ""
    quote: str = ""
    """Words of a job, a service or a server that bear the cause out. They may be private.

    Lines after the first are only for the alert.
    """

    @classmethod
    def of(cls, key: str, error: MinutelyError) -> "Problem":
        return cls(error.problem_key or key, error.cause, error.cure)

    @classmethod
    def unforeseen(cls, key: str, cause: str, error: Exception) -> "Problem":
        words = f"{type(error).__name__}: {error}".partition("\n")[0][:300]
        return cls(key, cause, "See `tick doctor` and `tick -v`.", words)

    @property
    def summary(self) -> str:
        """What is wrong, without the cure."""
        words = self.quote.partition("\n")[0]
        stop = "" if words.endswith(("?", "!")) else "."
        return f"{self.cause.rstrip('.')}: {words.rstrip('.')}{stop}" if words else self.cause

    @property
    def alert(self) -> str:
        return "\n".join([f"Problem: {self}", *self.quote.split("\n")[1:]])

    def __str__(self) -> str:
        return f"{self.summary} {self.cure}".rstrip()
