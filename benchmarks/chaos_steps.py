"""The chaos run's random graphs and checkpointed jobs. Their evidence is the rows that they write."""

import time
from collections import Counter
from random import Random
from typing import Any

from minutely import Site, Transaction, current, job

CHUNKS = 12


def write(tx: Transaction, what: str, n: int) -> None:
    tx.execute("INSERT INTO steps (what, n) VALUES (?, ?)", (what, n))


@job(attempts=1000, backoff=0.001)
def node(n: int, parents: list[int], seconds: float) -> None:
    site = current().site
    sql = f"SELECT n FROM steps WHERE what = 'node' AND n IN ({', '.join(map(str, [n, *parents]))})"
    ended = {row[0] for row in site.query(sql)}
    for breach, found in (("early", not ended >= set(parents)), ("again", n in ended)):
        if found:
            with site.transaction() as tx:
                write(tx, breach, n)
    time.sleep(seconds)
    with current().transaction() as tx:
        write(tx, "node", n)


@job(attempts=1000, backoff=0.001)
def chunked(n: int) -> None:
    me = current()
    for chunk in range(me.saved or 0, CHUNKS):
        with me.transaction() if n % 2 else me.site.transaction() as tx:
            write(tx, "chunk", n * CHUNKS + chunk)
            tx.checkpoint(chunk + 1)
        me.progress(chunk + 1, of=CHUNKS)
        time.sleep(0.004)


class Steps:
    def __init__(self, site: Site, seed: int) -> None:
        self._site, self._random = site, Random(seed)
        self.nodes: list[int] = []
        self.imports = 0
        with site.transaction() as tx:
            tx.execute("CREATE TABLE steps (what TEXT NOT NULL, n BIGINT NOT NULL)")
            tx.execute("CREATE INDEX steps_of_job ON steps (what, n)")

    def feed(self) -> None:
        """Add jobs one at a time, so that parents wait, run or end as their children are added."""
        random = self._random
        for _ in range(random.randint(1, 6)):
            recent = range(len(self.nodes))[-12:]
            parents = random.sample(recent, min(len(recent), random.choice([0, 0, 1, 1, 2, 3, 6])))
            args = {"n": len(self.nodes), "parents": parents, "seconds": random.choice([0, 0, 0.02])}
            after = [self.nodes[parent] for parent in parents]
            self.nodes.append(self._site.enqueue("node", args, after=after, priority=random.randrange(2)))
        if random.random() < 0.5:
            self._site.enqueue("chunked", {"n": self.imports})
            self.imports += 1

    def breaches(self) -> dict[str, list[Any]]:
        with self._site as site:
            rows = Counter(map(tuple, site.query("SELECT what, n FROM steps")))
        chunks = range(self.imports * CHUNKS)
        nodes = range(len(self.nodes))
        return {
            "children started early": [n for n in nodes if rows["early", n]],
            "children lost": [n for n in nodes if not rows["node", n]],
            "children released twice": [n for n in nodes if rows["again", n] or rows["node", n] > 1],
            "chunks lost": [n for n in chunks if not rows["chunk", n]],
            "chunks written twice": [n for n in chunks if rows["chunk", n] > 1],
        }
