"""A parked job runs once its module is sound, however the mend, the surveys and the workers interleave."""

from minutely.queue import parking
from minutely.site.context import Context
from minutely.site.plan import is_fresh
from process_support import outcomes, reaches, workers
from support import wait_until

SOUND = "from minutely import job\n@job(attempts=1)\ndef one(): return 1\n"
NEEDS_A_FILE = f"{SOUND}open('needed').close()\n"


def test_a_module_that_is_mended_just_after_it_crashed_a_survey_is_surveyed_again(make_site):
    sandbox = make_site(jobs={"a": SOUND})
    site = sandbox.site
    sandbox.write_job("a", f"import os, pathlib\npathlib.Path(__file__).write_text({SOUND!r})\nos._exit(1)")
    site.refresh()
    site.refresh()
    assert site.plan.broken == {} and is_fresh(site.plan, site.root)


def test_a_warm_worker_leaves_when_a_survey_finds_its_broken_module_sound_with_no_edit(make_site):
    sandbox = make_site("[workers]\nmax = 1\nmin = 1", {"a": SOUND}, now=None)
    site = sandbox.site
    sandbox.write_job("a", NEEDS_A_FILE)
    site.refresh()
    parked = site.enqueue("one", wake=True)
    wait_until(lambda: outcomes(sandbox, parked) == ["postponed"])
    (outdated,) = workers(sandbox)
    (site.root / "needed").touch()
    site.refresh(distrust=True)
    later = reaches(sandbox, site.enqueue("one", wake=True), "done")["id"]
    assert outcomes(sandbox, later) == ["returned"] and outdated not in workers(sandbox)


def test_a_job_that_is_parked_just_after_the_release_is_released_while_another_module_is_broken(make_site):
    sandbox = make_site(jobs={"a": SOUND})
    site = sandbox.site
    sandbox.write_job("b", "1 / 0")
    site.refresh()
    with Context(site.root, site.now(), plan=site.plan) as supervisors:
        assert parking.release_mended(supervisors) == 0
        sandbox.write_job("a", NEEDS_A_FILE)  # So the worker goes by another plan.
        site.refresh()
        parked = site.enqueue("one")
        sandbox.drain()
        assert outcomes(sandbox, parked) == ["postponed"] and parking.release_mended(site) == 0
        assert wait_until(lambda: parking.release_mended(supervisors)) == 1
