"""Settlements against incidents, and against their own arithmetic."""

from collections.abc import Iterator

from jobs.factory import settlement
from jobs.factory.plant import settings_of
from jobs.factory.reports import Report
from minutely import Site


def totals(site: Site) -> tuple[int, int]:
    """All that has been paid, and the overpayments that are still to be recovered."""
    last = settlement.last_settlement(site)
    paid = site.query("SELECT coalesce(sum(amount), 0) FROM compensations")[0][0]
    carried = site.query(
        "SELECT coalesce(sum(carried_forward), 0) FROM compensations WHERE report_id = ?",
        (last[0] if last else 0,),
    )[0][0]
    return int(paid), -int(carried)


def check(site: Site, reports: list[Report]) -> Iterator[str]:
    spell = settings_of(site).money.spell
    months = sorted((report for report in reports if report.about.settles), key=lambda r: r.id or 0)
    for row in site.query(
        """SELECT id FROM compensations
        WHERE report_id NOT IN (SELECT id FROM reports WHERE kind = 'compensation')"""
    ):
        yield f"Compensation {row[0]} belongs to no month end."
    balances: dict[str, int] = {}
    for month in months:
        for each in settlement.compensations_of(site, month):
            brought = balances.get(each.employee_id, 0)
            net = brought + sum(item.amount for item in each.items)
            balances[each.employee_id] = min(net, 0)
            expected = max(net, 0), brought, min(net, 0)
            if (each.amount, each.brought_forward, each.carried_forward) != expected:
                yield (
                    f"{month.path}: {each.employee_name} ({each.employee_id}) is down for "
                    f"{spell(each.amount)}, with {spell(each.carried_forward)} carried forward, but the "
                    f"items and the balance make {spell(net)}."
                )
    newest = max((month.id or 0 for month in months), default=0)
    if months:
        last = max(months, key=lambda month: month.period_end)
        for employee_id, item in settlement.differences(site, last, newest):
            yield (
                f"{last.path}: for incident {item.incident_id}, employee {employee_id} has had "
                f"{spell(abs(item.amount))} {'less' if item.amount >= 0 else 'more'} than was owed."
            )
    yield from _check_links(site, newest)


def _check_links(site: Site, last_report: int) -> Iterator[str]:
    payments = settlement.standing_payments(site, last_report)
    paid_by = {incident_id: payment.compensation_id for (incident_id, _), payment in payments.items()}
    for incident_id, linked in site.stream(
        """SELECT id, compensation_id FROM incidents WHERE NOT EXISTS (
            SELECT 1 FROM compensations c JOIN reports r ON r.id = c.report_id
            WHERE c.id = incidents.compensation_id AND r.id > ?)""",
        (last_report,),
    ):
        if linked != (expected := paid_by.get(incident_id)):
            truth = "it has not been paid" if expected is None else f"compensation {expected} paid it"
            yield f"Incident {incident_id} has compensation_id {linked or 'NULL'}, but {truth}."
