"""More jobs for the chaos run, where workers are shared."""

import asyncio
import os
import time

from jobs import chaos_jobs
from minutely import current, job

PER_WORKER = 6


@job(**chaos_jobs.PATIENT)
async def awaits(n: int, seconds: float) -> None:
    with chaos_jobs.witnessed(n, f"per-worker-{os.getpid()}", PER_WORKER):
        await asyncio.sleep(seconds)


@job(**chaos_jobs.PATIENT, queue="paced")
def paced(n: int, seconds: float) -> None:
    began = time.time()
    with open(current().site.root / "evidence" / "paced", "ab", buffering=0) as file:
        file.write(f"{began}\n".encode())
    with chaos_jobs.witnessed(n):
        time.sleep(seconds)
