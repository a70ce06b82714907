"""Paired 95% intervals for the differences between two models on the same rows.

Each row pulls a model's AUC and log loss up or down by some amount, its influence. The variance of
a difference is the sum over the rows of the squared difference of their influences, which for the
AUC is DeLong's method. A sketch keeps that sum in little space: row n is added to place
n mod SKETCH_SIZE with a random sign. So models are evaluated apart, and compared without a row.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from criteo_airflow.manifests.model import Z_95, Difference, Estimate, Metrics
from criteo_airflow.scratch import scratch_folder
from criteo_airflow.training.metrics import Evaluation, Floats, log_loss, packed, unpacked

# Up to so many rows an interval is exact. Beyond them, its width is off by about 0.6%.
SKETCH_SIZE = 1 << 14
CHUNK_ROWS = 16 * SKETCH_SIZE
LABELS = "labels"


class Evaluated(NamedTuple):
    metrics: Metrics
    sketch: NDArray[np.float64]  # [AUC or log loss, place]
    checksums: dict[str, str]  # of the labels in order, and of any other columns that were seen

    def has_rows_of(self, other: "Evaluated") -> bool:
        """Only columns that both have can tell, as their schemas may differ."""
        return all(other.checksums.get(name, own) == own for name, own in self.checksums.items())


def evaluate(scored: Iterable[tuple[Floats, Floats]], click_rate: float | None = None) -> Evaluated:
    """Takes blocks of labels and probabilities. They wait on disk for a second pass."""
    evaluation, digest = Evaluation(), xxhash.xxh3_64()
    with scratch_folder("scores") as folder, (folder / "scores").open("w+b") as file:
        for labels, probabilities in scored:
            evaluation.add(labels, probabilities)
            digest.update((labels != 0).tobytes())
            file.write(packed(labels, probabilities).data)
        metrics = evaluation.metrics(click_rate)
        file.seek(0)
        chunks = (
            np.frombuffer(each, np.uint32) for each in iter(lambda: file.read(4 * CHUNK_ROWS), b"")
        )
        sketch = _sketch(evaluation, metrics, chunks)
    return Evaluated(metrics, sketch, {LABELS: digest.hexdigest()})


def _sketch(
    evaluation: Evaluation, metrics: Metrics, chunks: Iterable[NDArray[np.uint32]]
) -> NDArray[np.float64]:
    sketch, on_auc = np.zeros((2, min(metrics.rows, SKETCH_SIZE))), evaluation.auc_influences()
    for number, chunk in enumerate(chunks):
        # Sorted rows find their bins several times quicker.
        order = np.sort(chunk.astype(np.uint64) << 32 | np.arange(len(chunk), dtype=np.uint64))
        rows = order.astype(np.uint32).astype(np.intp)
        labels, probabilities = unpacked((order >> 32).astype(np.uint32))
        influences = (
            on_auc[labels, evaluation.bins_of(probabilities)],
            (log_loss(labels, probabilities) - metrics.log_loss) / metrics.rows,
        )
        signs, places = _signs(rows + number * CHUNK_ROWS), rows % SKETCH_SIZE
        for sums, each in zip(sketch, influences, strict=True):
            sums += np.bincount(places, signs * each, len(sums))
    return sketch


def _signs(rows: NDArray[np.intp]) -> NDArray[np.int64]:
    """Stored sketches hold these, so the formula must not change."""
    draws = rows.astype(np.uint64) * np.uint64(0x9E37_79B9_7F4A_7C15)
    draws = (draws ^ draws >> 32) * np.uint64(0xBF58_476D_1CE4_E5B9)
    return draws.view(np.int64) >> 63 | 1


def difference(a: Evaluated, b: Evaluated) -> Difference:
    """A minus B."""
    auc_margin, loss_margin = _margins(a.metrics, a.sketch - b.sketch)
    auc = None
    if a.metrics.auc is not None and b.metrics.auc is not None:
        auc = Estimate.around(a.metrics.auc - b.metrics.auc, auc_margin).within(-1, 1)
    loss = Estimate.around(a.metrics.log_loss - b.metrics.log_loss, loss_margin)
    return Difference(auc=auc, log_loss=loss)


def auc_of(evaluated: Evaluated) -> Estimate | None:
    if (auc := evaluated.metrics.auc) is None:
        return None
    return Estimate.around(auc, _margins(evaluated.metrics, evaluated.sketch)[0]).within(0, 1)


def _margins(metrics: Metrics, sketch: NDArray[np.float64]) -> tuple[float, float]:
    """The rarer label's rows make most of the variance, so they give the degrees of freedom."""
    freedom = min(metrics.clicks, metrics.rows - metrics.clicks) - 1
    # The quantile of Student's t, as a series.
    t = np.polyval([1.590, 2.556, 2.822, 2.372, Z_95], 1 / max(freedom, 1))
    auc, loss = t * np.sqrt(np.square(sketch).sum(axis=1))
    return auc if freedom > 0 else math.inf, loss


def sentence(found: Difference, a: str, b: str) -> str:
    """The AUC decides, as two tests would call twice as many ties a win."""
    auc, loss = found.auc, found.log_loss
    if auc is None:
        return f"{a} cannot be told apart from {b}, as the rows are all of one class."
    its_loss = f"its log loss is {_higher_or_lower(loss)}"
    if not auc.sign:
        but = f" by AUC, but {its_loss}" if loss.sign else ": the differences may be chance"
        return f"{a} cannot be told apart from {b}{but}."
    how, its_auc = "better" if auc.sign > 0 else "worse", f"its AUC is {_higher_or_lower(auc)}"
    if loss.sign == auc.sign:
        return f"{a} ranks {how} than {b}, as {its_auc}, but {its_loss}."
    return f"{a} is {how} than {b}: {its_auc}{f', and {its_loss}' if loss.sign else ''}."


def _higher_or_lower(change: Estimate) -> str:
    return f"{abs(change.value):.{change.decimals}f} {'higher' if change.value > 0 else 'lower'}"
