"""Running a report's query read-only: on the site's own database, or through SQLAlchemy on another."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import chain
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from jobs.reports.settings import VARIABLE, ReportSettings
from jobs.reports.statement import prepare
from minutely import MinutelyError, Period, Site, UsageError

if TYPE_CHECKING:
    from sqlalchemy import URL, Connection

Result = tuple[list[str], Iterable[Sequence[Any]]]

# The drivers that Minutely's extras install, for a URL that names none.
_DRIVERS = {
    "mysql": "mysql+pymysql",
    "mariadb": "mysql+pymysql",
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
}
_READ_ONLY = {
    "mysql": "SET SESSION TRANSACTION READ ONLY",
    "postgresql": "SET TRANSACTION READ ONLY",
    "sqlite": "PRAGMA query_only = ON",
}
_CONNECT_SECONDS = 20
# MySQL's codes for an ambiguous, unknown or ungrouped column, a misplaced aggregate and an unknown function.
_MYSQL_MISTAKES = (1052, 1054, 1055, 1111, 1305)


def rows_of(site: Site, report: ReportSettings, period: Period) -> AbstractContextManager[Result]:
    """The headers and rows. UsageError is for a fault that no retry will mend."""
    if report.database is None:
        return site.read_only(prepare(report.query, period, "postgresql" if site.shared else "sqlite"))
    return _from_elsewhere(site, _url(site, report.database), report.query, period)


def _url(site: Site, database: str) -> "URL":
    """No message quotes it, as a password could be anywhere in one that is mistyped."""
    if (variable := VARIABLE.fullmatch(database)) and not (database := site.env.get(variable[1], "")):
        raise UsageError(
            f"database: {variable[1]} is not set. Add {variable[1]}=URL to {site.root / '.env'}."
        )
    try:
        from sqlalchemy import exc, make_url
    except ImportError:
        raise UsageError("database: this needs SQLAlchemy. Install minutely[reports] with pip.") from None
    try:
        url = make_url(database.strip())
        if url.get_backend_name() != "sqlite" and database.count("@") > 1:
            raise ValueError
    except (exc.ArgumentError, ValueError):
        raise UsageError(
            "database: write it like mysql://USER:PASSWORD@HOST/NAME, with %40 for an @ in the password."
        ) from None
    if url.get_backend_name() == "sqlite":
        if not (path := site.root / (url.database or "")).is_file():
            raise UsageError(f"database: there is no file {path}.")
        return url.set(database=path.as_uri(), query={"mode": "ro", "uri": "true"})
    return url.set(drivername=_DRIVERS.get(url.drivername, url.drivername))


@contextmanager
def _from_elsewhere(site: Site, url: "URL", query: str, period: Period) -> Iterator[Result]:
    from sqlalchemy import NullPool, create_engine, exc

    dialect = url.get_backend_name().replace("mariadb", "mysql")
    statement = prepare(query, period, dialect)
    if url.drivername in _DRIVERS.values():
        url = url.update_query_dict({"connect_timeout": str(_CONNECT_SECONDS), **url.query})
    try:
        engine = create_engine(url, poolclass=NullPool)
        connection = engine.connect()
    except (ImportError, TypeError, ValueError, exc.ArgumentError) as error:
        extra = "minutely[postgres]" if dialect == "postgresql" else "its driver"
        raise UsageError(f"database: {_told(error, url)}. Check the URL, or install {extra}.") from None
    except exc.SQLAlchemyError as error:
        raise MinutelyError(f"The database cannot be reached: {_told(error, url)}.") from None
    try:
        yield _run(connection, statement, dialect, site.config.timezone)
    except exc.SQLAlchemyError as error:
        kind = UsageError if isinstance(error, exc.ProgrammingError) or _is_mistake(error) else MinutelyError
        raise kind(f"The query failed: {_told(error, url)}.") from None
    finally:
        _hang_up(connection)


def _run(connection: "Connection", statement: str, dialect: str, zone: str) -> Result:
    if dialect in _READ_ONLY:
        connection.exec_driver_sql(_READ_ONLY[dialect])
    if dialect == "postgresql":
        connection.exec_driver_sql("SELECT set_config('TimeZone', %(zone)s, true)", {"zone": zone})
    options = {"stream_results": True, "no_parameters": True}
    result = connection.exec_driver_sql(statement, execution_options=options)
    return list(result.keys()), chain.from_iterable(result.partitions(1000))


def _is_mistake(error: Exception) -> bool:
    """The drivers of SQLite and MySQL give a misspelt name the same class as a lock or a lost connection."""
    cause = getattr(error, "orig", None) or error
    if getattr(cause, "sqlite_errorname", None) == "SQLITE_ERROR":
        return True
    return bool(cause.args) and cause.args[0] in _MYSQL_MISTAKES


def _hang_up(connection: "Connection") -> None:
    """Nothing is committed. PyMySQL would read all the rest of a refused result before it closed."""
    with suppress(AttributeError):
        if not connection.invalidated:
            connection.connection.driver_connection._result.unbuffered_active = False  # type: ignore[union-attr]
    connection.invalidate()
    connection.close()


def _told(error: Exception, url: "URL") -> str:
    """The driver's own words, without the password."""
    cause = getattr(error, "orig", None) or error
    text = cause.args[1] if len(cause.args) == 2 and isinstance(cause.args[0], int) else cause
    told = str(text)
    for secret in filter(None, [url.password, *url.normalized_query.get("password", ())]):
        told = told.replace(secret, "***").replace(quote(secret, safe=""), "***")
    return " ".join(told.split())[:500].rstrip(".")
