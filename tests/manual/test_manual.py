"""The examples of the README and of the pages on jobs, services and config do what they say."""

import ast
import inspect
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import msgspec
import pytest

import minutely
from minutely import Site
from minutely.config.base import convert
from minutely.config.sections import CommandSettings, Config, ServiceSettings
from minutely.state import files
from support import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").rglob("*.md"))]


def text_of(page):
    return (CHECKOUT / page).read_text(encoding="utf-8")


def prose_of(page):
    """Without the examples, whose comments look like headings."""
    return re.sub(r"(?s)```.*?```", "", text_of(page))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text_of(page), re.DOTALL)


def write_files(page, root):
    """The Python examples that begin with their file's name."""
    for source in blocks(page, "python"):
        if source.startswith("# "):
            (root / source[2:].partition("\n")[0]).write_text(source, encoding="utf-8")


def test_the_readmes_three_steps(tmp_path):
    env = os.environ | {"HOME": str(tmp_path), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def shell(script, folder):
        return subprocess.check_output(["sh", "-ec", script], cwd=folder, env=env, text=True)

    shell(re.search("`(tick init .*?)`", text_of("README.md"))[1], tmp_path)
    root = tmp_path / "mysite"
    (root / "jobs" / "hello.py").write_text(blocks("README.md", "python")[0])
    (root / "step2.py").write_text(blocks("README.md", "python")[1])
    command = re.search("`(tick enqueue .*?)`", text_of("README.md"))[1]
    said = shell(f"trap 'tick stop' EXIT; python step2.py; {command}; tick --wait; tick jobs", root)
    assert said.startswith("Welcome, user 7\n")
    assert len(re.findall('welcome +done .* "Welcome, user 7"', said)) == 2
    (root / "tick.toml").write_text(blocks("README.md", "toml")[0])
    with Site(root) as site:
        assert str(site.preview("greeting", "2026-12-15", 1)[0].due.date()) == "2027-01-04"


def test_the_pages_on_jobs(make_site, monkeypatch, tmp_path):
    sandbox = make_site(blocks("docs/command-jobs.md", "toml")[0])
    write_files("docs/jobs.md", sandbox.root)
    write_files("docs/testing.md", sandbox.root)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "test_shop.py", "test_checkout.py"],
        cwd=sandbox.root,
        capture_output=True,
    )
    assert b"2 passed" in done.stdout
    (tmp_path / "mysite").symlink_to(sandbox.root)
    monkeypatch.setenv("HOME", str(tmp_path))
    typed, by_name = blocks("docs/enqueueing.md", "python")
    subprocess.run([sys.executable, "-c", typed], cwd=sandbox.root, check=True)
    exec(by_name, {})
    assert len(sandbox.jobs("invoice")) == 10_003


def test_the_page_on_transactions(make_site):
    sandbox = make_site(jobs={"bank": blocks("docs/transactions.md", "python")[0]})
    with sandbox.site.transaction() as tx:
        tx.execute("CREATE TABLE accounts (id INTEGER, balance INTEGER)")
        tx.execute("INSERT INTO accounts VALUES (1, 10)")
        tx.enqueue("credit", {"account": 1, "amount": 5})
    sandbox.drain()
    assert sandbox.site.query_one("SELECT balance FROM accounts")["balance"] == 15


def test_the_app_and_its_command(make_site, monkeypatch):
    sandbox = make_site()
    write_files("docs/python.md", sandbox.root)
    sandbox.configure("apps = ['stock']\n[stock]\nwarn_below = 3")
    with sandbox.site.transaction() as tx:
        tx.execute("INSERT INTO items (counted_at) VALUES (1234)")
    # What installing a package with the page's pyproject.toml would leave.
    [(group, commands)] = tomllib.loads(blocks("docs/python.md", "toml")[0])["project"][
        "entry-points"
    ].items()
    installed = sandbox.root / "stock-1.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: stock\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(f"[{group}]\nitems = {commands['items']}\n")
    monkeypatch.setenv("PYTHONPATH", str(sandbox.root))
    assert re.search(r"(?m)^1 +1234", sandbox.command("items").stdout)


def test_the_pages_on_services_and_hooks(make_site):
    sandbox = make_site(blocks("docs/services.md", "toml")[0] + "[jobs.bad]\ncommand = 'false'\nattempts = 1")
    write_files("docs/hooks.md", sandbox.root)
    sandbox.site.enqueue("bad")
    sandbox.drain()
    assert [mail["Subject"] for mail in sandbox.mails()] == ["bad: job failed"]


def test_the_services_in_code_and_the_trigger_with_a_command(make_site):
    sandbox = make_site(blocks("docs/command-jobs.md", "toml")[1])
    write_files("docs/services.md", sandbox.root)
    sandbox.site.refresh()
    assert list(sandbox.site.config.services) == ["consume", "orders-north", "orders-south"]
    assert sandbox.site.spec("backup").attempts == 1


def test_the_defaults_shown_are_the_defaults():
    assert convert(tomllib.loads(blocks("docs/config.md", "toml")[0]), Config) == Config()


def test_every_key_is_in_the_manual():
    sections = [getattr(Config(), name) for name in ("workers", "retention", "alerts", "status")]
    pages = {"config": [Config, *sections], "services": [ServiceSettings], "command-jobs": [CommandSettings]}
    for page, kinds in pages.items():
        keys = [field.name for kind in kinds for field in msgspec.structs.fields(kind)]
        assert [
            key for key in keys if not re.search(rf"(?m)(^|[`\[]|# ){key}\b", text_of(f"docs/{page}.md"))
        ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r'(?:\]\(|src=")(?!http)([^)"#]*)#?([^)"]*)', prose_of(page))
    for file, anchor in links:
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", prose_of(target))
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]
    assert links or page.name != "README.md"


def test_each_public_name_is_in_the_manual_and_has_a_docstring():
    page = (CHECKOUT / "docs" / "python.md").read_text(encoding="utf-8")
    assert [name for name in minutely.__all__ if not re.search(rf"`@?{name}\b", page)] == []
    public = {name: getattr(minutely, name) for name in minutely.__all__ if name != "Row"}
    assert [name for name, each in public.items() if callable(each) and not has_docstring(each)] == []


def has_docstring(declared):
    (definition,) = ast.parse(inspect.getsource(declared)).body
    return ast.get_docstring(definition) is not None


def test_each_file_of_state_is_in_the_manual():
    page = (CHECKOUT / "docs" / "architecture.md").read_text(encoding="utf-8")
    names = [value for name, value in vars(files).items() if name.isupper() and isinstance(value, str)]
    assert [name for name in names if not re.search(rf"`{name}/?`", page)] == []
