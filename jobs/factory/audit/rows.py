"""Rows that were changed, added or deleted by hand."""

from collections import Counter
from collections.abc import Iterator

from jobs.factory.records import Employee
from jobs.factory.seals import seal
from jobs.factory.tables import EXTRAS, VALUES
from minutely import Site, readable

_SEALED = {
    "production": ("production_versions", list(VALUES["production"])),
    "incidents": ("incidents_versions", list(VALUES["incidents"])),
    "employees": ("employees", list(Employee._fields)),
}


def check(site: Site, last_batch: int) -> Iterator[str]:
    batches = site.query(
        "SELECT id, made_at, origin, production, incidents, employees FROM batches WHERE id <= ?",
        (last_batch,),
    )
    known = {batch["id"] for batch in batches}
    for table, (source, columns) in _SEALED.items():
        found: Counter[int] = Counter()
        ended = "NULL" if table == "employees" else "ended_batch"
        extras = EXTRAS.get(table, [])
        for row_id, batch, stored_seal, ended_batch, *values in site.stream(
            f"SELECT id, batch, seal, {ended}, {', '.join(columns + extras)} FROM {source} WHERE batch <= ?",
            (last_batch,),
        ):
            found[batch] += 1
            # A row that has since been voided or corrected in the proper way needs no more attention.
            if ended_batch is not None:
                continue
            if batch not in known:
                yield f"Row {row_id} of {table} was added by hand. Delete it, and import or record it."
            elif stored_seal != seal(values[: len(columns)], batch, values[len(columns) :]):
                yield f"Row {row_id} of {table} was changed by hand. Put its old values back."
        for batch in batches:
            if (number := found[batch["id"]]) != batch[table]:
                yield (
                    f"Rows of {table} were {'deleted' if number < batch[table] else 'added'} by hand: batch "
                    f"{batch['id']} ({batch['origin']}, {readable(batch['made_at'], site.zone)}) wrote "
                    f"{batch[table]:,}, and there are {number:,}."
                )
