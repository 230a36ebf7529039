"""The most that the library takes on."""

MOST_ARMS = 10**8
MOST_PLANNED_ROUNDS = 1000
MOST_PULLS_OF_AN_ARM = 2**52
MOST_PULLS = 2**63 - 1
MOST_TRIALS = 10**12 - 1
LAST_TRIAL = 2**62
