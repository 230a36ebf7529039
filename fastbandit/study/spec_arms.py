"""Makes the arms that the `[[arms]]` tables of a study file describe."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fastbandit import checks
from fastbandit.arms.base import Arms, info_of
from fastbandit.arms.bernoulli import Bernoulli
from fastbandit.arms.files.reading import read_arms
from fastbandit.arms.gaussian import Gaussian
from fastbandit.arms.synthetic import by_name, segment
from fastbandit.study.instances import Instance

_NUMBER_COLUMNS = [f"{kind}_column" for kind in ("mean", "successes", "pulls", "reward", "sd")]
_COMMON_KEYS = ["label", "sd", "minimize"]
_KEYS_BESIDE = {
    "file": ["name_column", *_NUMBER_COLUMNS, "rating_columns", "wide", "blank_is_zero"],
    "instance": ["n", "k", "redraw", "high", "low", "gap"],
    "means": [],
}
_ALL_KEYS = [*_KEYS_BESIDE, *_COMMON_KEYS, *(key for own in _KEYS_BESIDE.values() for key in own)]


class InstanceMaker:
    """Makes each instance once, so that all algorithms meet the same."""

    def __init__(self, folder: Path, seed: int) -> None:
        self._folder, self._seed = folder, seed
        self._made: dict[str, Instance] = {}

    def make(self, settings: dict[str, Any], k: int, sweeps_sd: bool) -> Instance:
        """The instance for one combination of a table's lists, and an algorithm's k."""
        for key in settings:
            checks.known("key", key, _ALL_KEYS)
        kind = next((kind for kind in _KEYS_BESIDE if kind in settings), None)
        if kind is None:
            raise ValueError("'instance', 'file' or 'means' is missing")
        for key in settings:
            checks.known(f"key beside {kind!r}", key, [kind, *_KEYS_BESIDE[kind], *_COMMON_KEYS])
        follows_k = settings.get("instance") == "segment" and "k" not in settings
        key = repr([settings, follows_k and k])
        if key not in self._made:
            self._made[key] = self._new(kind, dict(settings), k, sweeps_sd)
        return self._made[key]

    def _new(self, kind: str, settings: dict[str, Any], k: int, sweeps_sd: bool) -> Instance:
        minimize = checks.flag("minimize", settings.pop("minimize", False))
        given_label, sd = settings.pop("label", None), settings.get("sd")
        if kind == "instance":
            arms, family, details, attributes = self._synthetic(k, **settings)
        else:
            arms, family = self._from_file(**settings) if kind == "file" else _inline(**settings)
            details, attributes = "", {}
        attributes = {**info_of(arms).attributes, **attributes}
        family = str(given_label or family + ", lowest best" * minimize)
        details += f", sd={sd}" * (sd is not None and (sweeps_sd or not given_label))
        return Instance(family + details, family, arms, attributes, minimize)

    def _synthetic(
        self, algorithms_k: int, instance: object, n: object = None, k: object = None,
        redraw: object = False, sd: Any = None, **means: Any,
    ) -> tuple[Arms, str, str, Mapping[str, Any]]:  # fmt: skip
        """The arms, their family, what tells them apart within it, and their attributes."""
        if n is None:
            raise ValueError("'n' is missing")
        name, n, redraw = str(instance), checks.arm_count(n), checks.flag("redraw", redraw)
        if name != "segment":
            if k is not None:
                raise ValueError("k belongs to the algorithms; among arms only a segment has one")
            for key in means:
                raise ValueError(f"among arms only a segment has a {key}")
            family = f"{name}, redrawn" if redraw else name
            arms = by_name(name, n, k=1, seed=self._seed, redraw=redraw, sd=sd)
            return arms, family, f", n={n}", {"kind": family}
        details = "".join(f", {key}={value}" for key, value in means.items()) + f", n={n}"
        if "gap" in means:
            if "low" in means:
                raise ValueError("give a segment's low or its gap, not both")
            high = checks.real("high", means.get("high", 0.5), 0, 1, "[]")
            means["low"] = round(high - checks.real("gap", means.pop("gap"), 0, high, "[]"), 12)
        best = checks.whole("k", algorithms_k if k is None else k, 1, n)
        plain = segment(n, k=best, **means)
        arms = plain if sd is None else Gaussian(plain.means, sd)
        attributes = info_of(plain).attributes
        if k is None:
            return arms, name, f", k={best}{details}", attributes
        return arms, f"{name}, k={best}", details, attributes

    def _from_file(self, file: str, **options: Any) -> tuple[Arms, str]:
        try:
            arms = read_arms(self._folder / file, **options)
        except OSError as error:
            raise ValueError(f"cannot read {error.filename}: {error.strerror}") from None
        return arms, ", ".join([file, *(str(options[c]) for c in _NUMBER_COLUMNS if c in options)])


def _inline(means: Any, sd: Any = None) -> tuple[Arms, str]:
    arms = Bernoulli(means) if sd is None else Gaussian(means, sd)
    return arms, f"means {', '.join(map(repr, arms.means.tolist()))}"
