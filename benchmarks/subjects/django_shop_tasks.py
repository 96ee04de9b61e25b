"""shop/tasks.py of django_project.py."""

import django
import work
from django.contrib.contenttypes.models import ContentType

if django.VERSION >= (6,):
    from django.tasks import task
else:
    from django_tasks import task


@task
def lookup(n: int) -> None:
    ContentType.objects.filter(pk=n).first()
    work.small(n)
