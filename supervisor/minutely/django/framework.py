"""Making every enqueue of a Django process follow `atomic()`, and stay inside the tests."""

from typing import Any

from django.conf import settings
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from minutely import Framework, OuterTransaction, UsageError
from minutely.django.project import is_under_test


class Django(Framework):
    def transactions(self) -> list[OuterTransaction]:
        found = open_transactions()
        for each in found:
            each.validate_no_broken_transaction()
            if not (each.in_atomic_block and each.commit_on_exit):
                raise UsageError(
                    f"Autocommit is off for {each.alias!r}, so Django does not say when it commits.",
                    "Use `atomic()` with autocommit on, or enqueue after the commit.",
                )
        return [OuterTransaction(each.connection, each.on_commit) for each in found]

    def guard_tests(self) -> None:
        if is_under_test():
            from minutely.django.testing import catch_the_rest

            catch_the_rest()


def open_transactions() -> list[BaseDatabaseWrapper]:
    """This thread's connections that are in one."""
    return list(filter(_is_in_one, connections.all(initialized_only=True))) if settings.configured else []


def _is_in_one(wrapper: Any) -> bool:
    if wrapper.in_atomic_block:  # A TestCase's own does not count, since it never commits.
        return not all(block._from_testcase for block in wrapper.atomic_blocks)
    if wrapper.autocommit or (driver := wrapper.connection) is None:
        return False
    status = getattr(getattr(driver, "info", None), "transaction_status", True)
    return bool(getattr(driver, "in_transaction", status))
