"""A shop's stock under an (s, S) policy: when it falls below s, order up to S."""

from collections.abc import Sequence

import numpy as np

POLICIES = [(low, high) for low in range(10, 31, 5) for high in range(48, 64, 3)]
DAYS = 30
ORDER, UNIT, HOLDING, SHORTAGE = 32.0, 3.0, 1.0, 5.0


def daily_cost(policy: tuple[int, int], seeds: Sequence[int]) -> np.ndarray:
    """The mean cost of a day, for each seed. A seed gives every policy the same demand."""
    low, high = policy
    demands = np.array([np.random.default_rng(seed).poisson(25, DAYS) for seed in seeds])
    stock, cost = np.full(len(seeds), high), np.zeros(len(seeds))
    for demand in demands.T:
        ordered = np.where(stock < low, high - stock, 0)
        stock = stock + ordered - demand
        cost += ORDER * (ordered > 0) + UNIT * ordered
        cost += HOLDING * np.maximum(stock, 0) + SHORTAGE * np.maximum(-stock, 0)
    return cost / DAYS
