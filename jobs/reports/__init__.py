"""Any query as a mailed workbook, on any trigger. See docs/query-reports.md.

This module only declares the app and its job, which imports its work when it runs.
"""

from jobs.reports.settings import ReportSettings, check, triggers
from minutely import App, job

app = App("reports", settings=dict[str, ReportSettings], check=check, triggers=triggers)


# With backoff, the attempts outlast a database that is down for half an hour.
@job(attempts=6, backoff="1m", timeout="30m")
def query_report(report: str) -> dict[str, object]:
    from jobs.reports import reporting

    return reporting.run(report)
