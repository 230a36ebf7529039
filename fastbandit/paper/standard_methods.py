"""The experiments of Garivier and Kaufmann (2016), and of Audibert, Bubeck and Munos (2010)."""

from collections.abc import Callable

from matplotlib.figure import Figure

from fastbandit.algorithms.by_pull.kl_lucb import KLLUCB
from fastbandit.algorithms.by_pull.kl_racing import KLRacing
from fastbandit.algorithms.by_pull.track_and_stop import TrackAndStop
from fastbandit.algorithms.by_pull.ucb_e import UCBE
from fastbandit.algorithms.fixed_budget.successive_rejects import SuccessiveRejects
from fastbandit.algorithms.fixed_budget.uniform_allocation import UniformAllocation
from fastbandit.arms.bernoulli import Bernoulli
from fastbandit.arms.published import AUDIBERT_BUBECK_MUNOS, GARIVIER_KAUFMANN
from fastbandit.comparison.bound import lower_bound
from fastbandit.contract.algorithm import Algorithm
from fastbandit.engine.results import Trials
from fastbandit.paper.measures import AGREES, DIFFERS, Exhibit, Mean
from fastbandit.reporting.plots import Axis, Panel, Series, draw_dots

Simulate = Callable[[Algorithm, Bernoulli], Trials]

_DELTA, _TOLERANCE = 0.1, 0.05
_PUBLISHED_PULLS = {
    "Track-and-Stop": (TrackAndStop, {"mu1": 4052, "mu2": 1406}),
    "KL-LUCB": (KLLUCB, {"mu1": 8437, "mu2": 2716}),
    "KL-Racing": (KLRacing, {"mu1": 9590, "mu2": 3334}),
}
_EXPLORATIONS = 1, 2, 4, 8


def fixed_confidence_table(simulate: Simulate) -> Exhibit:
    """Garivier and Kaufmann's Table 1: mean pulls, with the heuristic threshold."""
    header = ["instance", "algorithm", "lower bound", "paper pulls", "pulls (95% interval)"]
    rows, records = [[*header, "error rate", "trials", "verdict"]], []
    for instance, means in GARIVIER_KAUFMANN.items():
        bound = lower_bound(Bernoulli(means), delta=_DELTA).pulls
        for label, (kind, published) in _PUBLISHED_PULLS.items():
            runs = simulate(kind(delta=_DELTA, threshold="heuristic"), Bernoulli(means))
            pulls = Mean.of(runs.pulls)
            paper = published[instance]
            errors = runs.summary()["error_rate"]
            verdict = AGREES if abs(pulls.value / paper - 1) <= _TOLERANCE else DIFFERS
            rows.append([
                instance, label, f"{bound:,.0f}", f"{paper:,}", pulls.shown(",.0f"),
                f"{errors:.2g}", f"{len(runs):,}", verdict,
            ])  # fmt: skip
            records.append({
                "instance": instance, "algorithm": label, "lower_bound": bound,
                "paper_pulls": paper, **pulls.columns("pulls"), "error_rate": errors,
                "trials": len(runs), "verdict": verdict,
            })  # fmt: skip
    title = f"Garivier and Kaufmann's Table 1, at δ = {_DELTA}. Agrees: within {_TOLERANCE:.0%}."
    return Exhibit(title, rows, records)


def fixed_budget_chart(simulate: Simulate) -> tuple[Exhibit, Figure]:
    """Audibert, Bubeck and Munos's error rates. Their paper has charts, but no figures to quote."""
    labels = ["Uniform", "Successive Rejects", *(f"UCB-E, c = {c}" for c in _EXPLORATIONS)]
    rows, panels = [["experiment", "budget", *labels]], []
    records: list[dict[str, object]] = []
    for number, experiment in AUDIBERT_BUBECK_MUNOS.items():
        budget, series = experiment.budget, []
        algorithms: list[Algorithm] = [
            UniformAllocation(budget=budget),
            SuccessiveRejects(budget=budget),
        ]
        algorithms += [
            UCBE(budget=budget, a=c * budget / experiment.hardness) for c in _EXPLORATIONS
        ]
        for style, (label, algorithm) in enumerate(zip(labels, algorithms, strict=True)):
            summary = simulate(algorithm, Bernoulli(experiment.means)).summary()
            rate = Mean(summary["error_rate"], *summary["error_interval"])
            series.append(Series(label, min(style, 2), [0], [rate.value], [rate.low], [rate.high]))
            records.append({
                "experiment": number, "budget": budget, "algorithm": label,
                **rate.columns("error_rate"), "trials": summary["trials"],
            })  # fmt: skip
        rows.append([str(number), f"{budget:,}", *(f"{line.y[0]:.3f}" for line in series)])
        panels.append(Panel(f"Experiment {number}, {budget:,} pulls", series))
    title = (
        f"Audibert, Bubeck and Munos's experiments: error rates in {records[0]['trials']:,} trials."
    )
    return Exhibit(title, rows, records), draw_dots(panels, Axis("error rate", from_zero=True))
