"""What a typed enqueue writes is what the worker reads."""

import enum
import json
import sys
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest

from minutely import UsageError
from minutely.queue import arguments
from minutely.queue.signatures import Signature
from minutely.site import loading
from minutely.site.plan import JobSpec

NAN = float("nan")


class Color(enum.Enum):
    RED = "red"


class Name(str):
    pass


@dataclass
class Line:
    price: Decimal
    extra: Any = None


@dataclass
class Discounted(Line):
    percent: int = 5


class Point(msgspec.Struct, rename="camel"):
    x_pos: float


class Pair(NamedTuple):
    on: date
    n: int


class Shape(TypedDict):
    on: date


class Model(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(strict=True)
    when: datetime = pydantic.Field(alias="When")
    ratio: float | None = None


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


class Priced(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(strict=True)
    price: Decimal = pydantic.Field(alias="Price")
    ratio: float
    extra: Any


class Order(msgspec.Struct):
    lines: list[Priced]
    total: Decimal


@dataclass
class Visit:
    first: date | str
    others: list[date | str]


class Opaque:
    pass


NOW = datetime(2027, 1, 4, 9, tzinfo=UTC)


def signature(annotation):
    def work(it):
        pass

    work.__annotations__ = {} if annotation is ... else {"it": annotation, "return": annotation}
    return Signature("work", work)


def receive(signed, text):
    args = json.loads(text)
    signed.convert_args(args, text.encode())
    return args


def through(annotation, value):
    signed = signature(annotation)
    return receive(signed, signed.encode_args(JobSpec(), (value,), {}))["it"]


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (datetime, NOW),
        (datetime | None, datetime(2027, 1, 4)),
        ("date", date(2027, 1, 4)),
        (timedelta, timedelta(hours=1)),
        (Decimal, Decimal("9.990000000000000000001")),
        (UUID, UUID(int=7)),
        (Color, Color.RED),
        (Name, Name("x")),
        (Path | None, Path("a/b")),
        (bytes, b"\0\xff"),
        (list[Line], [Line(Decimal(1))]),
        (Point, Point(1.5)),
        (Pair, Pair(date(2027, 1, 4), 1)),
        (Shape, {"on": date(2027, 1, 4)}),
        (Model, Model(When=NOW)),
        (dict[str, Model | None], {"a": Model(When=NOW), "b": None}),
        (tuple[int, str], (1, "a")),
        (set[UUID], {UUID(int=1), UUID(int=2)}),
        (dict[int, Decimal], {17: Decimal(4)}),
        (Line | Point, Point(1.0)),
        (int | str, "7"),
        (Literal["a", "b"], "a"),
        (..., {"a": [1, None, 2.5, "x", 10**30]}),
        ("OnlyImportedForTypeCheckers", [1]),
        (Opaque, 7),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_and_a_result_arrive_as_they_were(annotation, value):
    result = signature(annotation).decode_result(arguments.encode_result("work", value))
    for back in (through(annotation, value), result):
        assert (back, type(back)) == (value, type(value))


@pytest.mark.parametrize(
    ("annotation", "value", "back"),
    [
        (int, "7", 7),
        (Decimal, 9.99, Decimal("9.99")),
        (float, 1, 1.0),
        (Line, {"price": "2"}, Line(Decimal(2))),
        (dict[int, int], {"17": "4"}, {17: 4}),
        (list[int], (1, 2), [1, 2]),
        (set[int], [1], {1}),
        (int | Path, "a", Path("a")),
        (..., (1, (2,)), [1, [2]]),
        (..., Name("x"), "x"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_conversion_is_lax(annotation, value, back):
    assert repr(through(annotation, value)) == repr(back)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (date | str, "2027-01-04"),
        (date | str, date(2027, 1, 4)),
        (Decimal | str, "00123"),
        (Decimal | str | None, Decimal(123)),
        (int | date | str, "7"),
        (bytes | str, "abcd"),
        (str | Path, "a"),
        (str | Path, Path("a")),
        (str | Name, Name("x")),
        (Color | str, "red"),
        (Color | str, Color.RED),
        (set[UUID | str], {UUID(int=1)}),
        (dict[int, date | str], {1: "2027-01-04", 2: date(2027, 1, 4)}),
        (Visit, Visit(date(2027, 1, 4), ["2027-01-04", date(2027, 1, 4)])),
    ],
)
def test_where_text_is_allowed_it_stays_text_and_nothing_else_becomes_text(annotation, value):
    signed = signature(annotation)
    for back in (through(annotation, value), signed.decode_result(signed.encode_result(value))):
        assert (repr(back), type(back)) == (repr(value), type(value))


def test_a_union_with_text_through_a_worker(make_site):
    source = """
        from datetime import date
        from minutely import job

        @job(concurrency_key="day:{day}")
        def echo(day: date | str) -> date | str:
            return day
    """
    box, day = make_site(jobs={"days": source}), date(2027, 1, 4)
    loading.import_all(box.site.plan)
    echo = sys.modules["jobs.days"].echo
    by_name = box.site.job(box.site.enqueue("echo", {"day": str(day)}))
    handles = [echo.enqueue(day), echo.enqueue(str(day)), by_name]
    box.drain()
    assert [handle.wait(0) for handle in handles] == [day, str(day), str(day)]
    assert {job["concurrency_key"] for job in box.jobs()} == {"day:2027-01-04"}


def test_a_long_number_reaches_the_decimal_of_a_model_whole():
    line = '{"Price": 12345678901234567.89, "ratio": 0.10000000000000001, "extra": 0.20000000000000001}'
    text = f'{{"it": {{"lines": [{line}], "total": 9.990000000000000001}}}}'
    priced = Priced(Price=Decimal("12345678901234567.89"), ratio=0.1, extra=0.2)
    assert receive(signature(Order), text)["it"] == Order([priced], Decimal("9.990000000000000001"))
    assert receive(signature(Priced | Line), f'{{"it": {line}}}')["it"] == priced


def test_a_time_in_the_repeated_hour_keeps_its_instant():
    time = datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
    assert through(datetime, time).timestamp() == time.timestamp()


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (int, "seven"),
        (int, 1.5),
        (int, None),
        (str, UUID(int=1)),
        (date, NOW),
        (Annotated[int, msgspec.Meta(gt=0)], 0),
        (float, NAN),
        (float | None, NAN),
        (set[float | None], {float("inf")}),
        (Model, Model(When=NOW, ratio=NAN)),
        (Model, {"When": "never"}),
        (Login, Login(password="s3cret")),
        (Line, Line(Decimal(1), extra=NOW)),
        (Line, Discounted(Decimal(1))),
        (Shape, {"on": date(2027, 1, 4), "typo": 1}),
        (dict[str, Any], {"on": NOW}),
        (dict, {17: 4}),
        (Opaque, Opaque()),
        *[
            (..., each)
            for each in (NOW, Decimal(1), Color.RED, {1}, b"x", {1: 2}, [NAN], Line(1), {1: 1, "1": 2})
        ],
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_would_arrive_changed_is_refused_by_name(annotation, value):
    with pytest.raises(UsageError, match="argument 'it' of work does not fit"):
        signature(annotation).encode_args(JobSpec(), (), {"it": value})


@pytest.mark.parametrize(
    "result",
    [NAN, {"a": [float("inf")]}, Point(NAN), Model(When=NOW, ratio=NAN)],
    ids=lambda value: type(value).__name__,
)
def test_nan_is_never_stored_as_null(result):
    with pytest.raises(UsageError, match="not JSON"):
        arguments.encode_result("work", result)


def test_the_shapes_of_a_call():
    def work(a: int, b: date = None, *, c=0, **rest: Decimal):  # noqa: RUF013
        pass

    def call(function, *args, **kwargs):
        signed = Signature("work", function)
        return receive(signed, signed.encode_args(JobSpec(), args, kwargs))

    assert call(work, "1", None, c="2", d="3") == {"a": 1, "b": None, "c": "2", "d": Decimal(3)}
    assert call(partial(work, 1), "2027-01-04") == {"b": date(2027, 1, 4)}
    assert call(wraps(work)(lambda *args, **kwargs: None), "1") == {"a": 1}
    with pytest.raises(UsageError, match="2 arguments by position, not 3"):
        call(work, 1, None, 3)
    with pytest.raises(UsageError, match="'a' twice"):
        call(work, 1, a=1)


def test_a_row_of_a_plain_insert_is_converted_or_fails_at_once(make_site):
    source = """
        from __future__ import annotations
        from decimal import Decimal
        from minutely import job

        @job(concurrency_key="shop:{shop}")
        def total(price: Decimal, count: int, shop: str = "main") -> Decimal:
            return price * count
    """
    box = make_site(jobs={"shop": source})
    rows = ['{"price": 9.990000000000000001, "count": "3"}', '{"price": "9.99", "count": "three"}']
    with box.site.transaction() as tx:
        tx.execute_many("INSERT INTO jobs (name, args) VALUES ('total', ?)", [(row,) for row in rows])
    box.site.enqueue("total", {"price": "1", "count": 1})
    box.drain()
    good, bad, _ = box.jobs()
    assert good["result"] == '"29.970000000000000003"'
    assert (bad["state"], bad["attempts"]) == ("failed", 1) and "argument 'count'" in bad["error"]
    assert {job["concurrency_key"] for job in box.jobs()} == {"shop:main"}
    with pytest.raises(UsageError, match="'count'"):
        box.site.enqueue("total", {"price": "1", "count": {17: 4}})
