"""`tick mail`: test the settings, and look into the outbox."""

from typing import Any

import click
from msgspec.structs import astuple

from minutely.api.site import Site
from minutely.cli import emit_json, json_option, pass_site, say, table
from minutely.errors import UsageError
from minutely.mail import outbox
from minutely.state.files import OUTBOX
from minutely.store import mails
from minutely.times import iso, readable


@click.group()
def mail() -> None:
    """Test the mail settings, and look into the outbox.

    \b
    Example:
      tick mail test
    """


@mail.command()
@click.argument("addresses", nargs=-1, metavar="[ADDRESS]...")
@click.option("--list", "mailing_list", metavar="NAME", help="Send to the recipients of [mail.lists.NAME].")
@pass_site
def test(site: Site, addresses: tuple[str, ...], mailing_list: str | None) -> None:
    """Send one mail now, and explain any failure.

    It goes to each ADDRESS, or else to the recipients of [mail].

    \b
    Example:
      tick mail test you@example.com
    """
    from minutely.mail import trial

    settings = site.config.mail
    envelope, outcome = trial.send(site, addresses, mailing_list)
    if settings.transport == "file":
        click.echo(f"Wrote {site.state / OUTBOX / str(outcome.provider_id)}")
    else:
        everyone = ", ".join(box.address for box in envelope.pending.everyone)
        receipt = f" ({outcome.provider_id})" if outcome.provider_id else ""
        say(f"Accepted by {settings.transport} for {everyone}{receipt}. Check that it arrives.")
    if note := outbox.note(site):
        click.echo(note)


@mail.command("list")
@click.option("--state", type=click.Choice(["waiting", "sent", "failed"]), help="Only mail in this state.")
@click.option("--limit", type=click.IntRange(1, 10**9), default=20, show_default=True, help="How many.")
@json_option
@pass_site
def list_(site: Site, state: str | None, limit: int, as_json: bool) -> None:
    """List the outbox, newest first.

    \b
    Example:
      tick mail list --state waiting
    """
    rows = mails.newest(site.db, state, limit)
    if as_json:
        emit_json([_described(site, row) for row in rows])
    elif not rows:
        click.echo(f"The outbox has no {state + ' ' if state else ''}mail.")
    else:
        lines = ((m.id, m.job_id, m.state, readable(m.created_at, site.zone), m.subject) for m in rows)
        table(["mail", "job", "state", "queued", "subject"], lines)
        troubled: dict[str, list[str]] = {}
        for row in rows:
            if trouble := outbox.trouble(site, row):
                troubled.setdefault(trouble, []).append(str(row.id))
        for trouble, ids in troubled.items():
            say(f"\nMail {', '.join(ids)}: {trouble}")


@mail.command()
@click.argument("mail_id", metavar="ID", type=click.IntRange(1, 2**63 - 1))
@json_option
@pass_site
def show(site: Site, mail_id: int, as_json: bool) -> None:
    """Show one mail: its attachments, its recipients and its latest tries.

    \b
    Example:
      tick mail show 12
    """
    if (row := mails.get(site.db, mail_id)) is None:
        raise UsageError(f"The outbox has no mail {mail_id}. See `tick mail list`.")
    fields, digests = _described(site, row), mails.digests(site.db, mail_id)
    recipients = [astuple(each) for each in mails.recipients(site.db, mail_id)]
    tries = [
        (t.number, iso(t.started_at, site.zone), t.outcome, t.detail) for t in mails.tries(site.db, mail_id)
    ]
    parts = {
        "attachments": (["filename", "sha256"], list(digests.items())),
        "recipients": (["address", "outcome", "detail"], recipients),
        "latest_tries": (["try", "started_at", "outcome", "detail"], tries),
    }
    if as_json:
        for name, (headers, rows) in parts.items():
            fields[name] = [dict(zip(headers, values, strict=True)) for values in rows]
        emit_json(fields)
        return
    for name, value in fields.items():
        if value is not None:
            say(f"{name:<13}{value}")
    for headers, rows in parts.values():
        if rows:
            click.echo()
            table(headers, rows)


def _described(site: Site, row: mails.Mail) -> dict[str, Any]:
    return {
        "id": row.id,
        "job_id": row.job_id,
        "state": row.state,
        "subject": row.subject,
        "mailing_list": row.mailing_list,
        "message_id": row.message_id,
        "transport": row.transport,
        "provider_id": row.provider_id,
        "tries": row.tries,
        "created_at": iso(row.created_at, site.zone),
        "sent_at": iso(row.sent_at, site.zone),
        "next_try_at": iso(row.run_at, site.zone) if row.state == "waiting" else None,
        "error": outbox.trouble(site, row),
    }
