"""Whether time grows only as the job does."""

import itertools
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import fastbandit as fb
from benchmarks import survey
from benchmarks.suite.workloads import PAC
from fastbandit.experiment.live import open_file
from fastbandit.experiment.result_tables import TableInput
from fastbandit.tables.table import ReadOptions

_EXTRA_ARMS = itertools.count(1)  # What a process caches for one number of arms must not count.


def _calls(count, folder):
    experiment = fb.Experiment.create(
        folder / "e.db", fb.Racing(epsilon=0.01, delta=0.1, rounds=1), 50, binary=True
    )
    for call in range(count):
        experiment.tell(round=experiment.ask().round, arms=[call % 50], pulls=1, sums=[1])


def _cells(count, folder):
    from fastbandit import study  # noqa: PLC0415 - kept out of the other jobs' memory

    algorithms = [fb.UniformAllocation(budget=100 + cell) for cell in range(count)]
    study.run(algorithms, [fb.instances.segment(10)], trials=10, out=folder / "study")


def _daily_logs(count, folder, column="id"):
    """Each is handed in as the command does it, from a newly opened file."""
    fb.Experiment.create(folder / "e.db", fb.AnytimeRacing(**PAC), ["a", "b"], binary=True)
    options = ReadOptions(user_column="user" if column == "user" else None)
    for day in range(count):
        ids, log = np.arange(2000) + 2000 * day, folder / f"{day}.csv"
        log.write_text(
            f"{column},arm,reward\n" + "".join(f"{at},{'ab'[at % 2]},{at % 3 % 2}\n" for at in ids)
        )
        open_file(folder / "e.db").tell_table(TableInput(log, options=options))


def _known_scores(count, _folder):
    """A run on ten tied arms, which uses them all."""
    names, items = np.divmod(np.arange(count), count // 10 or 1)
    known = {"name": names, "item": items, "reward": items % 2}
    oracle = fb.ItemOracle(10, lambda _, own: own % 2, np.arange(count // 10 or 1), known=known)
    fb.run(fb.PairwiseRacing(epsilon=0, delta=0.1), oracle, rng=0)


def _first_simulation(kind, count, _folder):
    """One trial with a budget or rounds in proportion to the arms, in settings that are new."""
    means = survey.draw_means(np.random.default_rng(count), count + next(_EXTRA_ARMS))
    fb.simulate(kind(means.size), fb.Bernoulli(means), trials=1, rng=0, workers=1)


def _accepts_and_rejects(n):
    return fb.SuccessiveRejects(k=2, budget=300 * n)


def _batch_racing(n):
    return fb.BatchRacing(delta=0.05, batch=5 * n)


def _seconds(job, count):
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        job(count, Path(folder))
        return time.perf_counter() - start


def tenfold():
    yield ["job", "size", "seconds", "seconds at ten times the size", "ratio"]
    for name, job, size in [
        ("`ask` and `tell` in turn, in one round", _calls, 200),
        ("a study's cells", _cells, 100),
        ("daily logs of 2,000 rows with ids", _daily_logs, 10),
        ("daily logs of 2,000 users", partial(_daily_logs, column="user"), 10),
        ("known scores", _known_scores, 10**6),
        ("arms, in Accepts and Rejects", partial(_first_simulation, _accepts_and_rejects), 10**4),
        ("arms, in a first run of BatchRacing", partial(_first_simulation, _batch_racing), 10**4),
    ]:
        _seconds(job, 2)
        pairs = [(_seconds(job, size), _seconds(job, 10 * size)) for _ in range(3)]
        small, large = map(statistics.median, zip(*pairs, strict=True))
        yield [name, f"{size:,}", f"{small:.2g}", f"{large:.2g}", f"{large / small:.1f}"]
