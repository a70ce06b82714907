"""Metrics over any number of rows, in bounded memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from criteo_airflow.manifests.model import CalibrationPoint, Metrics, RocPoint
from criteo_airflow.training.quality import EPSILON, baseline_rate

MAX_BINS = 1 << 21
ROC_POINTS = 100
CALIBRATION_POINTS = 20

Floats = NDArray[np.float32]


class Evaluation:
    """Counts rows and clicks by predicted probability.

    Floats that are not negative sort as their bits do. Each distinct float32 has a bin of its
    own, which makes the AUC exact, until there are more than `max_bins`. Then the lowest bits are
    dropped until they fit, and only pairs of rows within one bin are counted as ties.
    """

    def __init__(self, max_bins: int = MAX_BINS) -> None:
        self._max_bins = max_bins
        self._dropped_bits = 0
        self._bins: NDArray[np.integer] = np.zeros(0, np.uint32)
        self._totals = np.zeros((3, 0))  # rows, clicks and the sum of predictions, per bin
        self._pending: list[NDArray[np.uint32]] = []
        self._pending_rows = 0
        self._negative_weight = 1.0  # of the pending rows
        self._loss = 0.0

    def add(self, labels: Floats, probabilities: Floats, negative_weight: float = 1.0) -> None:
        """Each non-click counts as `negative_weight` rows."""
        if negative_weight != self._negative_weight:
            self._merge()
            self._negative_weight = negative_weight
        self._pending.append(packed(labels, probabilities))
        self._pending_rows += len(labels)
        if self._pending_rows >= self._max_bins // 2:
            self._merge()

    def _merge(self) -> None:
        if not self._pending_rows:
            return
        labels, predicted = unpacked(np.sort(np.concatenate(self._pending)))
        self._pending, self._pending_rows = [], 0
        weights = np.where(labels, 1.0, self._negative_weight)
        self._loss += float((weights * log_loss(labels, predicted)).sum())
        bins = np.concatenate([self._bins, predicted.view(np.uint32) >> self._dropped_bits])
        totals = np.hstack([self._totals, [weights, labels, weights * predicted]])
        order = bins.argsort(kind="stable")  # which only merges the two sorted parts
        bins = bins[order]
        while len(starts := _run_starts(bins)) > self._max_bins:
            bins >>= 1
            self._dropped_bits += 1
        self._bins = bins[starts]
        self._totals = np.stack([np.add.reduceat(each[order], starts) for each in totals])

    def metrics(self, click_rate: float | None = None) -> Metrics:
        """The baseline predicts `click_rate`, which by default is these rows' own."""
        self._merge()
        rows, clicks, predicted = map(float, self._totals.sum(axis=1))
        baseline = float(log_loss(clicks / rows, click_rate or baseline_rate(rows, clicks)))
        auc, roc = self._ranking() if 0 < clicks < rows else (None, [])
        return Metrics(
            rows=round(rows),
            clicks=int(clicks),
            auc=auc,
            log_loss=self._loss / rows,
            baseline_log_loss=baseline,
            normalized_entropy=self._loss / rows / baseline,
            calibration=predicted / clicks if clicks else None,
            roc=roc,
            calibration_curve=self._calibration_curve(),
        )

    def bins_of(self, probabilities: Floats) -> NDArray[np.intp]:
        return self._bins.searchsorted(probabilities.view(np.uint32) >> self._dropped_bits)

    def auc_influences(self) -> NDArray[np.float64]:
        """[label, bin]: how far such a row moves the AUC. Their squares add up to its variance."""
        rows, clicks, _ = self._totals
        counts = np.stack([rows - clicks, clicks])
        sizes = counts.sum(axis=1, keepdims=True)
        if sizes.min() < 2:
            return np.zeros_like(counts)
        # The shares of the non-clicks and of the clicks that lie below each bin.
        below = (counts.cumsum(axis=1) - counts / 2) / sizes
        auc = (below[0] * clicks).sum() / clicks.sum()
        return (np.stack([1 - below[1], below[0]]) - auc) / np.sqrt(sizes * (sizes - 1))

    def _ranking(self) -> tuple[float, list[RocPoint]]:
        rows, clicks, _ = self._totals[:, ::-1]
        true, false = (np.append(0, each.cumsum() / each.sum()) for each in (clicks, rows - clicks))
        # Points at even distances along the curve, so that its steep start is not skipped.
        marks = np.searchsorted(true + false, np.linspace(0, 2, ROC_POINTS))
        return float(np.trapezoid(true, false)), [
            RocPoint(false_positive_rate=round(false[n], 5), true_positive_rate=round(true[n], 5))
            for n in np.unique(marks)
        ]

    def _calibration_curve(self) -> list[CalibrationPoint]:
        rows = self._totals[0]
        quantiles = (rows.cumsum() - rows) * CALIBRATION_POINTS // rows.sum()
        groups = np.add.reduceat(self._totals, _run_starts(quantiles), axis=1)
        return [
            CalibrationPoint(
                rows=round(count), predicted=predicted / count, observed=clicks / count
            )
            for count, clicks, predicted in groups.T
        ]


def _run_starts(values: NDArray[np.generic]) -> NDArray[np.intp]:
    return np.flatnonzero(np.append(True, values[1:] != values[:-1]))


def packed(labels: NDArray[Any], probabilities: Floats) -> NDArray[np.uint32]:
    """One word for each row, which sorts by its probability."""
    return probabilities.view(np.uint32) << 1 | (labels != 0)


def unpacked(words: NDArray[np.uint32]) -> tuple[NDArray[np.uint32], Floats]:
    return words & np.uint32(1), (words >> 1).view(np.float32)


def log_loss(labels: NDArray[Any] | float, probabilities: Floats | float) -> NDArray[np.floating]:
    clipped = np.clip(np.asarray(probabilities, np.float64), EPSILON, 1 - EPSILON)
    return -(labels * np.log(clipped) + (1 - labels) * np.log1p(-clipped))
