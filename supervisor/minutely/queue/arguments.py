"""A job's args and result as JSON, within their limit."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from minutely.errors import UsageError, suggestion
from minutely.queue import values
from minutely.site.plan import JobSpec

if TYPE_CHECKING:
    from inspect import Parameter

LIMIT = 1024**2

_encode, _decode = values.write, values.read_plain


def encode_args(name: str, spec: JobSpec, args: Mapping[str, Any] | None) -> str:
    """Refuses what the job cannot take, and what would not reach it as it was given."""
    args = {} if args is None else args
    if not isinstance(args, dict):
        if not isinstance(args, Mapping):
            raise UsageError(f'The args of {name} must be a JSON object, such as {{"user_id": 7}}.')
        args = dict(args)
    if args.keys() != spec.accepted:
        check_names(name, spec, args)
    place = ""
    try:
        data = _encode(args)
        if (back := _decode(data)) != args:
            for key in args:
                place = f"in {key!r:.100}, "
                values.require_intact(args[key], back[key])
    except values.FAULTS as error:
        raise UsageError(f"The args of {name} are not JSON: {place}{error}.") from None
    return within_limit(name, data)


def within_limit(name: str, data: bytes) -> str:
    if len(data) > LIMIT:
        raise _too_large(f"The args of {name} are", data)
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
        raise _too_large(f"The args of {name} are", data)
    try:
        args = _decode(data)
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f'The args of {name} cannot be read: {error}. Write them like {{"user_id": 7}}.'
        ) from None
    if not isinstance(args, dict):
        raise UsageError(f'The args of {name} must be a JSON object, such as {{"user_id": 7}}.')
    return args


def encode_result(name: str, result: object) -> str:
    try:
        data = _encode(result)
        if b"null" in data and len(data) <= LIMIT:
            values.require_finite(result)
    except values.FAULTS as error:
        raise UsageError(f"{name} ran, but what it returned is not JSON: {error}.") from None
    if len(data) > LIMIT:
        raise _too_large(f"{name} ran, but its result is", data)
    return data.decode()


def encode_checkpoint(name: str, value: object) -> str:
    try:
        data = _encode(value)
        values.require_intact(value, _decode(data))
    except values.FAULTS as error:
        raise UsageError(f"The checkpoint of {name} is not JSON: {error}.") from None
    if len(data) > LIMIT:
        raise _too_large(f"The checkpoint of {name} is", data)
    return data.decode()


def concurrency_key(name: str, spec: JobSpec, args: Mapping[str, Any] | None) -> str | None:
    """The declared key, with each `{argument}` filled in."""
    try:
        return spec.concurrency_key and spec.concurrency_key.format_map({**spec.defaults, **(args or {})})
    except (LookupError, ValueError, AttributeError, TypeError) as error:
        raise UsageError(f"The concurrency key {spec.concurrency_key!r} of {name} needs {error}.") from None


def key_defaults(key: str | None, parameters: "Iterable[Parameter]") -> dict[str, Any]:
    """The defaults of the parameters that a concurrency key names, as they would be if they were given."""
    defaults = {}
    for each in parameters:
        if key and f"{{{each.name}" in key and each.default is not each.empty:
            try:
                defaults[each.name] = _decode(_encode(each.default))
            except values.FAULTS:
                defaults[each.name] = None  # A mark such as object(), which stands for "not given".
    return defaults


def _too_large(subject: str, data: bytes | str) -> UsageError:
    return UsageError(
        f"{subject} {len(data):,} bytes, past the limit of 1 MiB. Pass the name of a file instead."
    )
