"""Which modules are imported, and in what order, by the survey and by workers."""

import sys
import textwrap
import zipfile

import pytest

from minutely import ConfigError, UsageError
from minutely.monitor import health


def write(sandbox, **files):
    for name, source in files.items():
        path = sandbox.root / f"{name.replace('__', '/', name.count('__')).replace('INIT', '__init__')}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source), encoding="utf-8")


def a_job(name, returns="1", before="", options=""):
    return f"{before}\nfrom minutely import job\n@job({options})\ndef {name}():\n    return {returns}\n"


def run(sandbox, name):
    id = sandbox.site.enqueue(name)
    sandbox.command("--wait")
    return sandbox.result(id)


def problems(sandbox):
    sandbox.site.refresh()
    return " ".join(map(str, health.problems(sandbox.site).values()))


def test_a_worker_repeats_the_surveys_imports(make_site):
    sandbox, note = make_site(), "import order\norder.seen.append(__name__)\n"
    write(
        sandbox,
        order="seen = []",
        start=note,
        jobs__a=f"{note}raise ValueError('half-way')",
        jobs__b=f"{note}import tasks",
        jobs__c=note,
        jobs__d="import os\nos.abort()",
        tasks=a_job("tell", "order.seen", note),
    )
    sandbox.configure('apps = ["start"]')
    assert run(sandbox, "tell") == ["start", "jobs.a", "jobs.b", "tasks", "jobs.c"]


def test_imports_are_neither_a_jobs_time_nor_its_output(make_site):
    slow = "import time\nprint('noise')\ntime.sleep(0.8)"
    sandbox = make_site(jobs={"slow": slow, "quick": a_job("quick", options="timeout=0.5, attempts=1")})
    assert run(sandbox, "quick") == 1
    assert "noise" not in sandbox.command("show", 1).stdout


def test_a_worker_of_commands_and_mail_imports_no_module(make_site):
    config = '[jobs.hello]\ncommand = "exit 0"\n[mail]\ntransport = "file"\nsender = "a@example.com"'
    sandbox = make_site(config, jobs={"count": "open('imports', 'a').write('x')"})
    sandbox.site.send_mail("Hello", "there", to="b@example.com")
    run(sandbox, "hello")
    assert len(sandbox.mails()) == 1
    assert (sandbox.root / "imports").read_text() == "x"


def test_no_job_runs_without_a_set_up_that_fails_only_in_the_worker(make_site):
    sandbox = make_site()
    write(
        sandbox,
        app="ready = False",
        jobs__a="import os, app\nassert not os.path.exists('down'), 'no server'\napp.ready = True",
        jobs__b=a_job("needy", before="import app\nFOUND = app.ready", returns="1 / FOUND"),
    )
    sandbox.site.enqueue("needy")
    (sandbox.root / "down").touch()
    sandbox.drain()
    assert "no server" in sandbox.jobs()[0]["error"]
    assert "jobs.a cannot be imported: jobs" in problems(sandbox)
    assert sandbox.site.plan.imports == ["jobs.b"]


def test_a_module_that_fails_only_in_the_worker_holds_up_no_other(make_site):
    fragile = "import os\nassert not os.path.exists('down')"
    sandbox = make_site(jobs={"a": fragile, "b": a_job("sound", options="attempts=1")})
    (sandbox.root / "down").touch()
    id = sandbox.site.enqueue("sound")
    for _ in range(2):
        sandbox.command("--wait")
        sandbox.advance("1m")
    assert sandbox.result(id) == 1


@pytest.mark.parametrize("own", ["jobs__INIT", "jobs"])
def test_an_app_keeps_its_own_jobs_package(make_site, own):
    sandbox = make_site()
    write(sandbox, **{own: "VACANCIES = 3"}, background__a=a_job("count", "jobs.VACANCIES", "import jobs"))
    write(sandbox, jobs__models="raise RuntimeError('not a job module')")
    sandbox.configure('modules = ["background/*.py"]')
    assert run(sandbox, "count") == 3
    assert not sandbox.site.plan.broken


def test_patterns_are_taken_in_order_and_notice_new_files(make_site):
    sandbox = make_site()
    write(sandbox, zeta="", shop__tasks="", shop__views="", deep__b__c="", deep__a="", deep___hidden="")
    sandbox.configure('modules = ["zeta.py", "*/tasks.py", "deep/**/*.py"]')
    assert sandbox.site.plan.imports == ["zeta", "shop.tasks", "deep.a", "deep.b.c"]
    for file, name in [("blog__tasks", "one"), ("deep__tasks", "two"), ("deep__b__new__d", "three")]:
        write(sandbox, **{file: a_job(name)})
        sandbox.site.enqueue(name)
    with pytest.raises(UsageError, match=r"A function in zeta\.py, \*/tasks\.py"):
        sandbox.site.enqueue("absent")


def test_a_src_layout_is_imported_as_the_app_imports_it(make_site, tmp_path):
    sandbox = make_site(env={"PYTHONPATH": str(tmp_path / "site1" / "src")})
    write(sandbox, src__shop__tasks=a_job("pack"), src__shop__more="import shop.tasks")
    sandbox.configure('modules = ["src/shop/*.py"]')
    assert (sandbox.site.plan.imports, sandbox.site.plan.broken) == (["shop.more", "shop.tasks"], {})


def test_a_misspelt_folder_is_told(make_site):
    assert "there is no backgrund" in problems(make_site('modules = ["jobs/*.py", "backgrund/*.py"]'))


@pytest.mark.parametrize("pattern", ["../*.py", "/etc/*.py", "background", "shop.tasks"])
def test_a_pattern_names_files_inside_the_site(make_site, pattern):
    with pytest.raises(ConfigError, match="is not a path inside the site"):
        make_site(f'modules = ["{pattern}"]')


@pytest.mark.sqlite_only
def test_a_backup_follows_modules_and_leaves_the_apps_own_jobs_alone(make_site, tmp_path):
    sandbox, file = make_site(), tmp_path / "backup.zip"
    write(sandbox, jobs__models="kept = 1", work__night__a=a_job("a"), work__night___b="", shop__tasks="")
    sandbox.configure('modules = ["work/night/*.py", "*/tasks.py"]')
    assert sandbox.command("backup", file).returncode == 0
    with zipfile.ZipFile(file) as packed:
        code = {name for name in packed.namelist() if name.endswith(".py")}
    assert code == {"work/night/a.py", "work/night/_b.py", "shop/tasks.py"}
    write(sandbox, work__night__newer="", shop__tasks="edited = 1", shop__views="")
    done = sandbox.command("restore", file, "--force")
    assert done.returncode == 0, done.stderr
    (aside,) = sandbox.root.glob("before-restore-*")
    moved = {path.relative_to(aside).as_posix() for path in aside.rglob("*.py")}
    assert moved == {*code, "work/night/newer.py"}
    assert (sandbox.root / "shop" / "tasks.py").read_text() == ""


@pytest.mark.parametrize(
    ("pattern", "given"), [("work/night/*.py", "work/night"), ("work/night/*.py", "."), ("*/*/tasks.py", ".")]
)
def test_a_sandbox_follows_modules(make_site, monkeypatch, pattern, given):
    monkeypatch.setattr("sys.path", list(sys.path))
    real = make_site()
    write(
        real, jobs__INIT="VACANCIES = 3", work__night__tasks=a_job("count", "jobs.VACANCIES", "import jobs")
    )
    sandbox = make_site(f'modules = ["{pattern}"]', jobs=real.root / given)
    assert not (sandbox.root / "jobs").exists()
    assert run(sandbox, "count") == 3


def test_a_sandbox_writes_jobs_where_they_are_looked_for(make_site):
    assert "count" in make_site('modules = ["background/*.py"]', jobs={"a": a_job("count")}).site.plan.jobs
