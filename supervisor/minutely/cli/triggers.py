"""The commands that show, explain and fire triggers."""

from datetime import datetime
from itertools import islice, takewhile
from math import inf

import click

from minutely import times
from minutely.api.site import Site
from minutely.cli import emit_json, pass_site, require_good_config, say
from minutely.errors import UsageError
from minutely.firing import MOST_LISTED, definitions, explaining, timetables
from minutely.schedule.periods import Firing
from minutely.store import holds, schedules

MOST_SCHEDULES = 10


@click.command()
@click.argument("name", required=False)
@click.option("--from", "after", metavar="TIME", help="List what is due after this time.  [default: now]")
@click.option("--until", metavar="TIME", help="List all that is due up to and including this time.")
@click.option("--count", type=click.IntRange(0, MOST_LISTED), help="At most this many for each trigger.")
@click.option("--prefix", default="", help="Only the triggers whose names start with this.")
@click.option("--json", "as_json", is_flag=True, help="Print the firings as JSON, in due order.")
@pass_site
def schedule(
    site: Site,
    name: str | None,
    after: str | None,
    until: str | None,
    count: int | None,
    prefix: str,
    as_json: bool,
) -> None:
    """Show each trigger in words, with its last result and its next five firings.

    \b
    Examples:
      tick schedule
      tick schedule handover --from 2027-12-20 --until 2028-01-04
      tick schedule --prefix digest:
    """
    require_good_config(site)
    start = definitions.moment(site, after)
    end = inf if until is None else definitions.moment(site, until)
    if end < start:
        raise UsageError(f"--until is before {times.readable(start, site.zone)}. Give an earlier --from.")
    if count is None:
        count = 5 if until is None else MOST_LISTED + 1
    listed: dict[str, tuple[str, list[Firing]]] = {}
    room, broken = MOST_LISTED, []
    names, left_out = ([definitions.find(site, name).name], 0) if name else _names(site, prefix, as_json)
    for one in names:
        try:
            with timetables.blaming(one):
                rule = timetables.timetable(site, definitions.find(site, one))
                firings = takewhile(lambda firing: firing.due.timestamp() <= end, rule.firings(start))
                found = list(islice(firings, min(count, room + 1)))
                listed[one] = f"{rule.describe()} ({rule.zone})", found
        except timetables.BrokenTrigger as error:
            broken.append(error)
            continue
        if (room := room - len(found)) < 0:
            raise UsageError(
                f"That is over {MOST_LISTED:,} firings. Give a shorter span, a name or a --count."
            )
    if as_json:
        _emit_firings([(one, firing) for one, (_, each) in listed.items() for firing in each])
    elif listed or broken:
        _print_firings(site, listed)
        if left_out:
            click.echo(f"\nAnd {left_out:,} more made at run time. Give a name, a --prefix, or --json.")
    elif prefix:
        click.echo(f"No trigger's name starts with {prefix!r}.")
    else:
        click.echo("There are no triggers. Add one to tick.toml as [triggers.NAME].")
    for failure in broken[:-1][:MOST_SCHEDULES]:
        say(failure, err=True)
    if broken:
        raise broken[-1]


@click.command()
@click.argument("name")
@click.argument("time", required=False)
@pass_site
def why(site: Site, name: str, time: str | None) -> None:
    """Explain why a trigger fired or did not: last time, at a TIME, or all through a date.

    \b
    Examples:
      tick why handover
      tick why handover 2027-12-25T10:00
      tick why handover 2027-12-25
    """
    require_good_config(site)
    say("\n".join(explaining.why(site, name, time)))


@click.command()
@click.argument("name")
@pass_site
def run(site: Site, name: str) -> None:
    """Queue a trigger's job now and print its id. The trigger's own firings do not change.

    \b
    Example:
      tick run cleanup && tick --wait
    """
    from minutely.firing import by_hand

    require_good_config(site)
    click.echo(by_hand.run(site, name))


@click.command()
@click.argument("name")
@click.option("--from", "after", metavar="TIME", required=True, help="Fire what was due after this time.")
@click.option("--until", metavar="TIME", required=True, help="And up to and including this one.")
@click.option("--dry-run", is_flag=True, help="List the firings and make no job.")
@pass_site
def backfill(site: Site, name: str, after: str, until: str, dry_run: bool) -> None:
    """Fire a trigger's past, but for any period that one of its jobs has covered.

    \b
    Example:
      tick backfill export --from 2027-01-01 --until 2027-02-01
    """
    from minutely.firing import by_hand

    require_good_config(site)
    log = say if dry_run else lambda line: None
    start, end = definitions.moment(site, after), definitions.moment(site, until)
    made = by_hand.backfill(site, name, start, end, log, dry_run)
    if made:
        click.echo(f"{'Would queue' if dry_run else 'Queued'} {made:,} job{'s' if made > 1 else ''}.")
    else:
        click.echo("Nothing to queue: any firing in that span is covered already, or is for a tick to make.")


def _names(site: Site, prefix: str, whole: bool) -> tuple[list[str], int]:
    """The triggers to list, and how many schedules that leaves out."""
    declared = [name for name in definitions.declared(site) if name.startswith(prefix)]
    stored = [row.name for row in schedules.starting(site.db, prefix, 2**62 if whole else MOST_SCHEDULES)]
    return list(dict.fromkeys(declared + stored)), schedules.count(site.db, prefix) - len(stored)


def _emit_firings(firings: list[tuple[str, Firing]]) -> None:
    firings.sort(key=lambda pair: pair[1].due.timestamp())
    emit_json(
        {
            "trigger": name,
            "due": due.isoformat(),
            "period_start": period.start.isoformat(),
            "period_end": period.end.isoformat(),
        }
        for name, (due, period) in firings
    )


def _print_firings(site: Site, listed: dict[str, tuple[str, list[Firing]]]) -> None:
    paused = holds.held(site.db, "trigger")
    for place, (name, (words, firings)) in enumerate(listed.items()):
        what = definitions.find(site, name)
        state = f"; PAUSED since {times.readable(paused[name], site.zone)}" if name in paused else ""
        lines = [f"{name}: {words}", f"  runs {what.job}; catch-up {what.catch_up}{state}"]
        lines.append(f"  last: {explaining.last_result(site, name)}")
        lines += [
            f"  due {due:%a} {_face(due)} {due:%Z}  for {_face(period.start)} to {_face(period.end)}"
            for due, period in firings
        ] or ["  nothing is due in that span"]
        say(("\n" if place else "") + "\n".join(lines))


def _face(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}".removesuffix(":00")
