"""The page on a run."""

import html
import re

import numpy as np
import pytest
from scipy import stats

import fastbandit as fb
from fastbandit.engine.evidence import GapFinder, RunEvidence
from fastbandit.kernels.statistics.gap_bets import Gaps
from tests.laws import ALPHA

HOSTILE = '<script>alert("x")</script>'


def text_of(page):
    return html.unescape(
        re.sub(r"<style>.*?</style>|<[^>]+>", " ", page.read_text(), flags=re.DOTALL)
    )


def run(means, algorithm, seed=0, **options):
    world, rates = np.random.default_rng(seed), np.array(list(means.values()))
    oracle = fb.Oracle(
        list(means), lambda arms, pulls: world.binomial(pulls, rates[arms]), binary=True
    )
    return fb.run(algorithm, oracle, rng=seed, **options)


def test_it_has_the_answer_the_lift_and_the_saving_and_names_stay_text(tmp_path):
    algorithm = fb.Thresholding(control="old", epsilon=0.01, delta=0.05)
    result = run({"old": 0.1, HOSTILE: 0.15, "worse": 0.02}, algorithm)
    page = result.report(tmp_path / "page.html")
    assert not re.search(r"<script|https?:", page.read_text())
    text, gap = text_of(page), result.gaps()["gap"][1]
    assert f"{HOSTILE} beats the control, old." in text
    assert result.guarantee in text
    assert float(re.search(r"a lift of \+([\d.]+)%", text)[1]) == pytest.approx(1000 * gap, rel=0.2)
    assert re.search(rf"It took {result.pulls:,} pulls.*% were saved", text)


def test_an_empty_answer_keeps_the_control(tmp_path):
    result = run({"old": 0.3, "new": 0.2}, fb.Thresholding(control="old", epsilon=0.01, delta=0.05))
    assert "Keep the control, old." in text_of(result.report(tmp_path / "page.html"))


def test_a_run_that_was_cut_short_promises_nothing_and_many_arms_are_all_listed(tmp_path):
    means = {f"arm-{at}": at / 300 for at in range(300)}
    result = run(means, fb.PairwiseRacing(epsilon=0, delta=0.05), max_rounds=2)
    text = text_of(result.report(tmp_path / "page.html"))
    assert "has not run to its end" in text
    assert "No guarantee" in text
    assert {*re.findall(r"arm-\d+", text)} == {*means}
    with pytest.raises(ValueError, match=r"must end in \.html"):
        result.report(tmp_path / "experiment.db")


def test_the_commands(cli, tmp_path):
    cli(
        "experiment create e.db --binary --arms 2 --algorithm thresholding --control 0 "
        "--epsilon 0.05 --delta 0.1"
    )
    cli("experiment report e.db")
    assert "round 1 is open" in text_of(tmp_path / "e.html")
    fb.Experiment.open("e.db").run(lambda arms, pulls: pulls // (2 + arms))
    assert "Keep the control, arm 0." in cli("experiment status e.db").out
    assert "Gaps are over arm 1." in cli("experiment status e.db --against 1").out
    cli("experiment report e.db --out done.html")
    assert "Keep the control" in text_of(tmp_path / "done.html")


def test_a_report_never_replaces_an_experiment(tmp_path):
    file, algorithm = tmp_path / "e.html", fb.PairwiseRacing(epsilon=0.1, delta=0.1)
    with pytest.raises(ValueError, match="is a database"):
        fb.Experiment.create(file, algorithm, 2, binary=True).progress().report(file)
    assert fb.Experiment.open(file).ask().round == 1


def is_rare(events, chance):
    return stats.binom.sf(np.sum(events) - 1, len(events), chance) > ALPHA


WORLDS = {  # Each has a gap that is close to where its interval is cut.
    "control": ([0.5, 0.55, 0.5], fb.Thresholding(control=0, epsilon=0.1, delta=0.02), False),
    "number": ([0.45, 0.5], fb.Thresholding(above=0.5, epsilon=0.1, delta=0.02), True),
    "best": ([0.5, 0.5, 0.48], fb.Racing(epsilon=0.1, delta=0.02, rounds=1), True),
    "best two": ([0.51, 0.5, 0.5], fb.Racing(k=2, epsilon=0.1, delta=0.02, rounds=1), False),
}


def cut_intervals_cover(world):
    """Whether the lower ends, and the upper ends, fail in at most 2 delta of the runs."""
    (means, algorithm, minimize), misses = WORLDS[world], []
    for seed in range(100):
        result = run(dict(enumerate(means)), algorithm, seed, minimize=minimize)
        reference = 0.5 if isinstance(algorithm, fb.Thresholding) else means[result.selected[-1]]
        gaps, truth = result.gaps(), np.array(means) - reference
        misses.append([(gaps["lower"] > truth).any(), (gaps["upper"] < truth).any()])
    return all(is_rare(side, 2 * algorithm.delta) for side in np.transpose(misses))


@pytest.mark.parametrize("world", WORLDS)
def test_cut_intervals_cover_and_would_not_if_cut_closer(world, monkeypatch):
    assert cut_intervals_cover(world)
    proved = RunEvidence._proved_ends
    monkeypatch.setattr(RunEvidence, "_proved_ends", lambda *it: np.divide(proved(*it), 100))
    assert not cut_intervals_cover(world)


def test_a_finished_runs_intervals_agree_with_its_guarantee(tmp_path):
    algorithm = fb.Thresholding(control="old", epsilon=0.005, delta=0.05)
    results = [
        run({"old": 0.04, "new": 0.052, "same": 0.04}, algorithm, seed) for seed in range(20)
    ]
    assert min(it.gaps()["lower"][1] for it in results if it.names == ("new",)) == 0
    assert max(it.gaps()["upper"][2] for it in results if it.names == ("new",)) == 0.005
    text = text_of(results[0].report(tmp_path / "page.html"))
    assert "With probability at least 0.84, all the confidence intervals hold" in text  # 3.2 delta

    means = {"a": 0.5, "b": 0.5, "c": 0.5, "d": 0.5}
    for k, reach in [(1, 0.1), (2, 0.2)]:
        result = run(means, fb.Racing(k=k, epsilon=0.1, delta=0.1, rounds=1))
        rivals = np.delete(np.arange(4), result.selected)
        assert reach / 2 < result.gaps()["upper"][rivals].max() <= reach
        assert result.gaps(int(rivals[0]))["lower"][result.selected].min() >= -reach


def test_a_guarantee_that_bounds_no_gap_cuts_nothing(tmp_path):
    means = {"a": 0.5, "b": 0.5, "c": 0.5}
    for algorithm in (fb.PACHalving(k=2, epsilon=0.3, delta=0.1), fb.UniformAllocation(budget=99)):
        text = text_of(run(means, algorithm).report(tmp_path / "page.html"))
        level = 1 - 2 * getattr(algorithm, "delta", 0.05)
        assert f"at least {level:g}, all the confidence intervals hold" in text
        assert "the guarantee sets" not in text


def lift_misses(old, new):
    """Whether each run's interval misses the true lift, and its upper end."""
    algorithm, lift = fb.Thresholding(control="old", epsilon=0.005, delta=0.05), new / old - 1
    results = [run({"old": old, "new": new}, algorithm, seed) for seed in range(100)]
    _, lower, upper = np.transpose([it._evidence.table(None).columns["lift"][0] for it in results])
    return (lower > lift) | (upper < lift), upper


def test_the_lift_allows_for_the_noise_of_a_rare_control(monkeypatch):
    for old, new in [(0.005, 0.05), (0.01, 0.5), (0.04, 0.052)]:
        misses, upper = lift_misses(old, new)
        assert is_rare(misses, 0.05)
    assert np.median(upper) < 1  # A control that is not rare gives a useful interval.

    means = GapFinder.means  # The planted fault takes the control's observed mean as exact.
    monkeypatch.setattr(GapFinder, "means", lambda finder: Gaps(*[means(finder).estimate] * 4))
    assert not is_rare(lift_misses(0.01, 0.5)[0], 0.05)


def test_without_bounds_the_page_names_its_assumption_and_any_missing_end(tmp_path):
    def score(name, seeds):
        return np.random.default_rng([seeds[0], name == "a"]).normal(size=len(seeds))

    oracle = fb.ItemOracle(["a", "b"], score, bounds=None)
    result = fb.run(fb.SequentialHalving(budget=12), oracle, rng=0)
    text = text_of(result.report(tmp_path / "page.html"))
    assert "symmetric" in text
    assert "no lower end and no upper end" in text
    assert "inf" not in text


@pytest.mark.parametrize(
    "algorithm", [fb.PairwiseRacing(epsilon=0.01, delta=0.05), fb.SequentialHalving(budget=300)]
)
def test_failures_are_counted_in_the_table_the_page_and_any_guarantee(tmp_path, algorithm):
    def score(name, items):
        return [None if name == "large" and item % 3 == 0 else item % 10 < 8 for item in items]

    oracle = fb.ItemOracle(["small", "large"], score, items=range(600), failed=0)
    result = fb.run(algorithm, oracle, rng=0)
    failures = sum(np.array(result.scores["item"][result.scores["name"] == "large"]) % 3 == 0)
    assert result.table["failed"].tolist() == [0, failures] != [0, 0]
    said = f"count as real ones: {failures} of large."
    assert said in text_of(result.report(tmp_path / "page.html"))
    assert result.guarantee == "none" or result.guarantee.endswith(said)
