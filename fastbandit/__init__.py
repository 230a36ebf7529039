"""Find the best k of n arms in few rounds and few pulls.

Only the names in `__all__` here, in `fastbandit.instances` and in `fastbandit.study` are public.
"""

import importlib
from typing import TYPE_CHECKING

from fastbandit import instances
from fastbandit.algorithms.by_pull.eb_tc import EBTC
from fastbandit.algorithms.by_pull.kl_lucb import KLLUCB
from fastbandit.algorithms.by_pull.kl_racing import KLRacing
from fastbandit.algorithms.by_pull.lil_ucb import LilUCB
from fastbandit.algorithms.by_pull.lucb import LUCB
from fastbandit.algorithms.by_pull.top_two import TopTwo
from fastbandit.algorithms.by_pull.track_and_stop import TrackAndStop
from fastbandit.algorithms.by_pull.ucb_e import UCBE
from fastbandit.algorithms.elimination.delta_elimination import DeltaElimination
from fastbandit.algorithms.elimination.exact_elimination import ExactElimination
from fastbandit.algorithms.elimination.exponential_gap import ExponentialGap
from fastbandit.algorithms.elimination.round_limited_elimination import RoundLimitedElimination
from fastbandit.algorithms.fixed_budget.sequential_halving import SequentialHalving
from fastbandit.algorithms.fixed_budget.successive_rejects import SuccessiveRejects
from fastbandit.algorithms.fixed_budget.uniform_allocation import UniformAllocation
from fastbandit.algorithms.halving.aggressive_elimination import AggressiveElimination
from fastbandit.algorithms.halving.me_as import MEAS
from fastbandit.algorithms.halving.median_elimination import MedianElimination, PACHalving
from fastbandit.algorithms.racing.anytime.algorithm import AnytimeRacing
from fastbandit.algorithms.racing.batch_racing import BatchRacing
from fastbandit.algorithms.racing.pairwise.algorithm import PairwiseRacing
from fastbandit.algorithms.racing.staged.algorithm import Racing
from fastbandit.algorithms.thresholding.algorithm import Thresholding
from fastbandit.arms.base import Arms
from fastbandit.arms.bernoulli import Bernoulli
from fastbandit.arms.binomial import binomial
from fastbandit.arms.categorical import Categorical
from fastbandit.arms.gaussian import Gaussian
from fastbandit.arms.item_oracle import ItemOracle
from fastbandit.arms.item_table import ItemTable
from fastbandit.arms.oracle import Oracle
from fastbandit.arms.reading import read_arms
from fastbandit.arms.simulator import Simulator
from fastbandit.comparison.bound import LowerBound, lower_bound
from fastbandit.comparison.compare import compare
from fastbandit.comparison.rows import Cost
from fastbandit.contract.algorithm import Algorithm
from fastbandit.contract.play.tools import Request, optimal_shares, top_k
from fastbandit.engine.results import Result, Trials
from fastbandit.engine.simulation import run, simulate
from fastbandit.experiment.assessment import Progress
from fastbandit.experiment.file import OpenRequest
from fastbandit.experiment.live import Experiment
from fastbandit.kernels.runtime.watch import on_first_compilation
from fastbandit.protocol.limits import Status
from fastbandit.reporting.progress_bar import announce_compiling
from fastbandit.rules.rule import Rule
from fastbandit.rules.state import RuleState
from fastbandit.statistics.intervals import intervals
from fastbandit.version import __version__

__all__ = [
    "EBTC",
    "KLLUCB",
    "LUCB",
    "MEAS",
    "UCBE",
    "AggressiveElimination",
    "Algorithm",
    "AnytimeRacing",
    "Arms",
    "BatchRacing",
    "Bernoulli",
    "Categorical",
    "Cost",
    "DeltaElimination",
    "ExactElimination",
    "Experiment",
    "ExponentialGap",
    "Gaussian",
    "ItemOracle",
    "ItemTable",
    "KLRacing",
    "LilUCB",
    "LowerBound",
    "MedianElimination",
    "OpenRequest",
    "Oracle",
    "PACHalving",
    "PairwiseRacing",
    "Progress",
    "Racing",
    "Request",
    "Result",
    "RoundLimitedElimination",
    "Rule",
    "RuleState",
    "SequentialHalving",
    "Simulator",
    "Status",
    "SuccessiveRejects",
    "Thresholding",
    "TopTwo",
    "TrackAndStop",
    "Trials",
    "UniformAllocation",
    "__version__",
    "binomial",
    "compare",
    "instances",
    "intervals",
    "lower_bound",
    "optimal_shares",
    "read_arms",
    "run",
    "simulate",
    "top_k",
]

on_first_compilation(announce_compiling)

if not TYPE_CHECKING:  # A type checker would otherwise accept any misspelt name.

    def __getattr__(name: str) -> object:
        """Load `study`, and the extra that it needs, only when it is first used."""
        if name == "study":
            return importlib.import_module("fastbandit.study")
        raise AttributeError(f"module 'fastbandit' has no attribute {name!r}")
