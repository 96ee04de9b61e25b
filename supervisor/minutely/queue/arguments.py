"""A job's args and result as JSON, within their limit."""

from collections.abc import Mapping
from typing import Any

from minutely.errors import UsageError, suggestion
from minutely.queue import values
from minutely.site.plan import JobSpec

LIMIT = 1024**2
LONGEST_KEY = 500


def encode_args(name: str, spec: JobSpec, args: Mapping[str, Any] | None) -> str:
    """Refuses what the job cannot take, and what would not reach it as it was given."""
    args = {} if args is None else args
    if not isinstance(args, dict):
        if not isinstance(args, Mapping):
            raise _not_an_object(name)
        args = dict(args)
    if args.keys() != spec.accepted:
        check_names(name, spec, args)
    place = ""
    try:
        data = values.write(args)
        if (back := values.read_plain(data)) != args:
            for key in args:
                place = f"in {key!r:.100}, "
                values.require_intact(args[key], back[key])
    except values.FAULTS as error:
        raise UsageError(f"The args of {name} are not JSON: {place}{error}.") from None
    return within_limit(data, "The args of {} are", name)


def within_limit(data: bytes, subject: str, name: str) -> str:
    """`data` as text. `subject` begins the error if it is too large, with {} for the job's name."""
    if len(data) > LIMIT:
        raise _too_large(data, subject.format(name))
    return data.decode()


def check_names(name: str, spec: JobSpec, args: Mapping[str, Any]) -> None:
    for key in args:
        if not isinstance(key, str) or not (spec.accepted is None or key in spec.accepted):
            raise UsageError(
                f"{name} takes no argument {key!r:.100}.{suggestion(str(key), spec.accepted or ())}"
            )
    if missing := spec.required - args.keys():
        raise UsageError(f"{name} needs the argument {', '.join(map(repr, sorted(missing)))}.")


def decode_args(name: str, data: bytes | str) -> dict[str, Any]:
    if len(data) > LIMIT:
        raise _too_large(data, f"The args of {name} are")
    try:
        args = values.read_plain(data)
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f'The args of {name} cannot be read: {error}. Write them like {{"user_id": 7}}.'
        ) from None
    if not isinstance(args, dict):
        raise _not_an_object(name)
    return args


def encode_result(name: str, result: object) -> str:
    try:
        data = values.write(result)
        if b"null" in data and len(data) <= LIMIT:
            values.require_finite(result)
    except values.FAULTS as error:
        raise UsageError(f"{name} ran, but what it returned is not JSON: {error}.") from None
    return within_limit(data, "{} ran, but its result is", name)


def encode_checkpoint(name: str, value: object) -> str:
    try:
        data = values.write(value)
        values.require_intact(value, values.read_plain(data))
    except values.FAULTS as error:
        raise UsageError(f"The checkpoint of {name} is not JSON: {error}.") from None
    return within_limit(data, "The checkpoint of {} is", name)


def concurrency_key(name: str, spec: JobSpec, args: Mapping[str, Any] | None) -> str | None:
    """The declared key, with each `{argument}` filled in."""
    if not spec.concurrency_key:
        return None
    given = {key: values.unmarked(value) for key, value in (args or {}).items()}
    try:
        return spec.concurrency_key.format_map(spec.defaults | given)
    except (LookupError, ValueError, AttributeError, TypeError) as error:
        raise UsageError(f"The concurrency key {spec.concurrency_key!r} of {name} needs {error}.") from None


def checked_key(key: str | None) -> str | None:
    """Refuses a key that a database might not store."""
    if key is not None and not (isinstance(key, str) and 0 < len(key) <= LONGEST_KEY and key.isprintable()):
        raise UsageError(f"A key is printable text of 1 to {LONGEST_KEY} characters, not {key!r:.60}.")
    return key


def _too_large(data: bytes | str, subject: str) -> UsageError:
    return UsageError(
        f"{subject} {len(data):,} bytes, past the limit of 1 MiB. Pass the name of a file instead."
    )


def _not_an_object(name: str) -> UsageError:
    return UsageError(f'The args of {name} must be a JSON object, such as {{"user_id": 7}}.')
