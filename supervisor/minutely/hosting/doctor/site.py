"""Checks of what the site runs, and of what runs the site."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from minutely.api.site import Site
from minutely.config.environment import child_environment
from minutely.errors import MinutelyError
from minutely.hosting import crontab
from minutely.hosting.doctor.findings import Finding
from minutely.mail import outbox
from minutely.monitor import chores, health
from minutely.site.cluster import cluster, in_words
from minutely.state import ticks
from minutely.store.db.database import lock_timeout
from minutely.system.scheduler import TERMS
from minutely.system.spawning import find_program
from minutely.times import format_duration, readable


def jobs(site: Site) -> Iterator[Finding]:
    site.refresh(distrust=True)  # A package that a job imports may have gone, though no file of ours changed.
    cure = "Mend it. Jobs have a bare environment, plus .env."
    faults = [Finding("problem", problem.cause, cure) for problem in health.of_modules(site.plan)]
    path = child_environment(site.root, site.config.pass_env)["PATH"]
    commands = [
        (f"job {name}", spec.command, site.root / os.path.expanduser(spec.cwd), spec.env.get("PATH", path))
        for name, spec in site.plan.jobs.items()
    ]
    commands += [
        (f"service {name}", each.command, site.root / each.cwd, each.env.get("PATH", path))
        for name, each in site.config.services.items()
    ]
    for owner, command, folder, search in commands:
        if isinstance(command, list) and not find_program(command[0], search, folder):
            text = f"The {owner} runs {command[0]}, which cannot be found or is not executable."
            faults.append(Finding("problem", text, "Write its full path, or set PATH in .env."))
    count = sum(not name.startswith("minutely.") for name in site.plan.jobs)
    if site.plan.broken and not faults:
        faults.append(Finding("unknown", "An app cannot be imported.", "Mend the config first."))
    yield from faults or [Finding("ok", f"{count} declared, and every module imports.")]


def database(site: Site) -> Iterator[Finding]:
    with Site(site.root, plan=site.plan) as writable, lock_timeout(5):
        writable.db.use(lambda connection: connection.check(thorough=True))
        with writable.transaction():
            yield Finding("ok", "It opens, is up to date and can be locked for writing.")


def other_hosts(site: Site) -> Iterator[Finding]:
    if not site.shared:
        return
    each, faults = cluster(site).describe(), cluster(site).problems()
    for host in each:
        if host["outdated"] and host["state"] == "ticking":
            yield Finding("warning", in_words(host), "Give every host the same tick.toml and code.")
        elif host["state"] == "silent":
            yield Finding("warning", in_words(host), "Run `tick doctor` there, unless it was retired.")
        else:
            yield Finding("ok", in_words(host))
    yield from (Finding("problem", fault.summary, fault.cure) for fault in faults)
    if not each:
        yield Finding("unknown", "No host has ticked on this database yet.", "Look again after a tick.")


def mail(site: Site) -> Iterator[Finding]:
    if faults := outbox.check_settings(site):
        yield from (Finding("problem", fault, "Then try `tick mail test`.") for fault in faults)
    elif note := outbox.note(site):
        yield Finding("warning" if site.config.mail.to or site.config.alerts.mail else "ok", note)
    else:
        yield Finding("ok", f"Set to go by {site.config.mail.transport}. `tick mail test` tries the server.")


def alerts(site: Site) -> Iterator[Finding]:
    """Only where the scheduler does not mail what a tick prints."""
    if TERMS.mails_output:
        return
    text = f"{TERMS.name} mails nothing, so problems are told in state/logs/tick.log"
    if site.config.alerts.mail or site.config.alerts.heartbeat:
        yield Finding("ok", f"{text} and as [alerts] says.")
    else:
        yield Finding("warning", f"{text} alone.", "Set alerts.mail or alerts.heartbeat in tick.toml.")


def periodic_chores(site: Site) -> Iterator[Finding]:
    config = site.config
    for name, key, wanted in (
        ("heartbeat", "alerts.heartbeat", config.alerts.heartbeat),
        ("page", "status.html", config.status.html),
    ):
        if not wanted:
            continue
        run = chores.record(site.state, name)
        if run is None or (not run.finished and site.time() < run.started_at + chores.LONGEST):
            yield Finding("unknown", f"The {name}: not known yet.", "Look again after the next healthy tick.")
        elif run.error or not run.finished:
            cause = run.error or f"It did not finish; see state/logs/chore-{name}.log."
            yield Finding("problem", f"The {name} failed. {cause}", f"Check {key} in tick.toml.")
        else:
            yield Finding("ok", f"The {name} last went out at {readable(run.started_at, site.zone)}.")


def cron(root: Path, site: Site | None) -> Iterator[Finding]:
    try:
        entries, unread = crontab.installed(root), False
    except MinutelyError:
        entries, unread = [], True
    for entry in entries:
        for program in (word for word in entry.words[:2] if Path(word).is_absolute()):
            if not Path(program).exists():
                text = f"The {TERMS.entry} runs {program}, which is gone."
                yield Finding("problem", text, "Run `tick crontab --install` again.")
    if entries:
        cure = TERMS.if_silent
    elif unread:
        cure = "The crontab cannot be read. Give the host's scheduler the line that `tick crontab` prints."
    else:
        cure = f"{TERMS.lacks_entry} for this site. Run `tick crontab --install`."
    history, now = ticks.history(root / "state"), site.time() if site else time.time()
    at, gap = history.last, history.gap
    last = f"the last was {format_duration(round(abs(now - at)))} ago" if at else "there was none"
    if history.has_stopped(now):
        yield Finding("problem", f"Ticks have stopped: {last}.", cure)
    elif gap:
        yield Finding("ok", f"Ticks come about every {format_duration(round(gap / 10) * 10)}; {last}.")
    elif entries:
        text = (
            f"The {TERMS.entry} is installed. Whether {TERMS.name} runs it is not known yet: "
            f"it takes 3 ticks, and {last}."
        )
        yield Finding("unknown", text, f"Look again in a few minutes. {cure}")
    else:
        yield Finding("warning", "No regular ticks have been seen.", cure)


def survival(root: Path, site: Site | None) -> Iterator[Finding]:
    """Whether the supervisor outlives the tick that starts it."""
    problems = {each.key: each for each in health.of_processes(site)} if site else {}
    if problem := problems.get("detached"):
        yield Finding("problem", problem.summary, problem.cure)
    elif not ticks.history(root / "state").gap:
        text = "Whether processes outlive a tick is not known yet."
        yield Finding("unknown", text, "Look again after some jobs have run.")
    else:
        yield Finding("ok", "This host has not been seen to kill what a tick leaves running.")
