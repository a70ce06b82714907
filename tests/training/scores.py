"""Made-up scores of models that share most of what they know, as real ones do."""

import numpy as np


def scored(rows, rate, skill, seed, rows_seed=0):
    """Labels and probabilities. `skill` is the correlation with the rows' true logits."""
    truth, own = np.random.default_rng([0, rows_seed]), np.random.default_rng([1, rows_seed, seed])
    signal, centre = truth.standard_normal(rows), np.log(rate / (1 - rate)) - 0.4
    labels = truth.random(rows) < 1 / (1 + np.exp(-centre - signal))
    seen = skill * signal + np.sqrt(1 - skill**2) * own.standard_normal(rows)
    logits = centre + (1 - skill**2) / 2 + skill * seen
    return np.float32(labels), np.float32(1 / (1 + np.exp(-logits)))
