"""The `tick` command: its own options, and where to find each subcommand when it is asked for."""

import gc
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import click

from minutely.cli import Group, Options, open_site, require_good_config, say
from minutely.errors import MinutelyError, UsageError, in_words, suggestion
from minutely.system import console

COMMANDS = {
    "init": "sites:init",
    "crontab": "hosting:crontab",
    "doctor": "hosting:doctor",
    "status": "status:status",
    "enqueue": "queue:enqueue",
    "jobs": "queue:jobs",
    "show": "queue:show",
    "retry": "queue:retry",
    "cancel": "queue:cancel",
    "dismiss": "queue:dismiss",
    "logs": "logs:logs",
    "events": "logs:events",
    "schedule": "triggers:schedule",
    "why": "triggers:why",
    "run": "triggers:run",
    "backfill": "triggers:backfill",
    "pause": "sites:pause",
    "resume": "sites:resume",
    "stop": "sites:stop",
    "start": "sites:start",
    "restart": "sites:restart",
    "sql": "sql:sql",
    "backup": "backups:backup",
    "restore": "backups:restore",
    "move-database": "moving:move_database",
    "mail": "mail:mail",
}
APP_COMMANDS = "minutely.commands"
TICK_LOG_SIZE = 2**20


@contextmanager
def _importing() -> Iterator[None]:
    """Keeps the garbage collector off what imports make. It is never garbage, and searching it is slow."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


class LazyGroup(Group):
    """Imports only the command that is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        from importlib.metadata import entry_points

        return list(dict.fromkeys([*COMMANDS, *sorted(entry_points(group=APP_COMMANDS).names)]))

    @_importing()
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        command: click.Command | None = None
        if cmd_name in COMMANDS:
            module, name = COMMANDS[cmd_name].split(":")
            command = getattr(import_module(f"minutely.cli.{module}"), name)
        else:
            from importlib.metadata import entry_points

            for entry in entry_points(group=APP_COMMANDS, name=cmd_name):
                command = entry.load()
        if command and ctx.resilient_parsing:
            from minutely.cli.completion import offer_names

            offer_names(command)
        if command is None and not ctx.resilient_parsing:
            ctx.fail(f"There is no command {cmd_name!r}.{suggestion(cmd_name, self.list_commands(ctx))}")
        return command


@click.group(
    cls=LazyGroup, invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.option(
    "--site", type=click.Path(file_okay=False), metavar="DIR", help="The site's folder, if not this one."
)
@click.option("--now", metavar="TIME", help="Act as at this time. It changes state only in a sandbox.")
@click.option("-v", "--verbose", is_flag=True, help="Print each decision and its reason.")
@click.option("--dry-run", is_flag=True, help="Say what a tick would do, and change nothing.")
@click.option("--wait", is_flag=True, help="Stay in the foreground until no job is ready or running.")
@click.option("--for", "duration", metavar="DURATION", help="With --wait: stay this long, then finish up.")
@click.option("--inline", is_flag=True, help="Run the ready jobs in this terminal.")
@click.version_option(package_name="minutely")
@click.pass_context
def tick(
    ctx: click.Context,
    site: str | None,
    now: str | None,
    verbose: bool,
    dry_run: bool,
    wait: bool,
    duration: str | None,
    inline: bool,
) -> None:
    """Background jobs, schedules and services from one crontab line.

    With no command it makes one tick: it fires what is due, starts what is needed, and returns.

    \b
    Examples:
      tick init
      tick enqueue welcome '{"user_id": 7}'
      tick --wait -v
      tick --site ~/plant status
    """
    ctx.obj = Options(Path(site or ctx.obj or "."), now)
    if console.is_missing():
        _speak_into_log(ctx.obj.site.absolute())
    if ctx.invoked_subcommand:
        if dry_run or wait or duration or inline:
            ctx.fail("--dry-run, --wait, --for and --inline before a command would do nothing.")
    elif dry_run + wait + inline > 1 or (duration and not wait):
        ctx.fail("Give at most one of --dry-run, --wait and --inline, and --for only with --wait.")
    else:
        ctx.exit(0 if _tick(verbose, dry_run, wait, duration, inline) else 1)


def _speak_into_log(root: Path) -> None:
    """A scheduled task has nothing like cron's mail."""
    from minutely.slots import logs
    from minutely.slots.paths import SlotPaths

    if (root / "tick.toml").exists():
        log = SlotPaths(root / "state", "tick").log
        logs.rotate(log, TICK_LOG_SIZE)
        console.write_to(log)


def _tick(verbose: bool, dry_run: bool, wait: bool, duration: str | None, inline: bool) -> bool:
    with _importing():
        from minutely import times
        from minutely.ticking import full

    def log(line: str) -> None:
        if verbose or dry_run:
            say(line)

    site = open_site()
    if dry_run:
        require_good_config(site)
        full.dry_run(site, log)
        return True
    if wait:
        from minutely.ticking import waiting

        return waiting.wait(site, log, None if duration is None else times.seconds(duration))
    if inline:
        from minutely.ticking.inline import tick_inline

        return tick_inline(site, log, lambda line: say(line, err=True))
    return full.tick(site, log)


def main(*args: str) -> None:
    """For `Site.tick()`."""
    raise SystemExit(run(args, "."))


def run(args: Sequence[str], default_site: str) -> int:
    """Run a command line, tell any failure in words, and return the exit status."""
    console.accept_any_text()
    try:
        code = tick.main(list(args), "tick", standalone_mode=False, obj=default_site)
    except click.ClickException as error:
        if isinstance(error, click.NoSuchOption) and error.option_name in ("--site", "--now"):
            error = click.UsageError(
                f"{error.option_name} goes right after `tick`, before the command.", error.ctx
            )
        error.show()
        return error.exit_code
    except click.Abort:
        return 130
    except MinutelyError as error:
        say(f"Error: {error}", err=True)
        return error.exit_code
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        say(f"Error: {in_words(error)}", err=True)
        return 1
    except UnicodeEncodeError:
        click.echo("Error: an argument is not valid UTF-8 text.", err=True)
        return UsageError.exit_code
    return code if isinstance(code, int) else 0
