import os
import pty
import re
import subprocess
from contextlib import suppress

import click
import pytest

from minutely.cli.main import tick as main
from support import CHECKOUT

pytestmark = pytest.mark.usefixtures("table")


def commands(group=main, path="tick"):
    yield path, group
    if isinstance(group, click.Group):
        context = click.Context(group)
        for name in group.list_commands(context):
            yield from commands(group.get_command(context, name), f"{path} {name}")


def test_every_commands_help_has_an_example_of_it(tick):
    for path, _ in commands():
        code, out, _ = tick(".", *path.split()[1:], "--help")
        assert code == 0 and re.search(rf"(?m)^\s+(\S.* )?tick .*{path[5:]}", out), path


def test_the_reference_names_every_command_and_option():
    text = (CHECKOUT / "docs" / "commands.md").read_text(encoding="utf-8")
    for path, command in commands():
        rows = "".join(line for line in text.splitlines() if re.match(rf"\| `{path}[ `]", line))
        assert rows, path
        rows += "--name --queue --trigger" if "FILTER" in rows else ""
        for page in re.findall(r"\[more options\]\(([\w.-]+)", rows):
            rows += (CHECKOUT / "docs" / page).read_text(encoding="utf-8")
        for option in command.params:
            if isinstance(option, click.Option) and not option.hidden:
                assert any(re.search(rf"{name}\b", rows) for name in option.opts), (path, option.opts)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("doc", ["doctor"]), ("enqueue ", ["hello"]), ("jobs --name h", ["hello"]), ("why n", ["nightly"])],
)
def test_completion(make_site, tick, monkeypatch, capfd, typed, offered):
    box = make_site('[jobs.hello]\ncommand = "true"\n[triggers.nightly]\nevery = "1d"\njob = "hello"')
    words = f"tick --site {box.root} {typed}"
    for name, value in {"_TICK_COMPLETE": "bash_complete", "COMP_WORDS": words}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("COMP_CWORD", str(words.count(" ")))
    with pytest.raises(SystemExit):
        tick(box)
    assert capfd.readouterr().out.split() == [f"plain,{name}" for name in offered]


def test_colour_is_only_for_a_terminal_that_wants_it(make_site, tick):
    box = make_site()

    def in_terminal(no_color):
        screen, terminal = pty.openpty()
        shown, env = b"", {**os.environ, "NO_COLOR": no_color}
        with subprocess.Popen(box.command_line("doctor"), stdout=terminal, env=env), suppress(OSError):
            os.close(terminal)
            while part := os.read(screen, 4096):
                shown += part
        os.close(screen)
        assert b"SQLite" in shown
        return shown

    assert b"\x1b" in in_terminal("") and b"\x1b" not in in_terminal("1")
    assert "\x1b" not in tick(box, "doctor")[1]


@pytest.mark.parametrize("command", ["status", "pause default"])
def test_a_quick_command_loads_neither_the_supervisor_nor_the_rules(make_site, command):
    box = make_site('[triggers.nightly]\nevery = "1d"\ncommand = "true"')
    env = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    loaded = subprocess.run(
        box.command_line(*command.split()), capture_output=True, text=True, env=env
    ).stderr
    assert "minutely.api.site" in loaded and "minutely.supervision.pool" not in loaded
    assert "minutely.schedule.cron" not in loaded
