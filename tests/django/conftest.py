import pytest

from django_support import Project


@pytest.fixture
def make_project(tmp_path):
    made = []

    def make(tasks="", settings=""):
        made.append(Project(tmp_path / "project", tasks, settings))
        return made[-1]

    yield make
    for project in made:
        project.close()
