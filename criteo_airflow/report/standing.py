"""How a report's model stands against the baselines and the previous model."""

from dataclasses import dataclass, replace
from typing import Any

from criteo_airflow.manifests.model import Difference, ModelManifest
from criteo_airflow.report.loading import ReportData
from criteo_airflow.report.model import name_of
from criteo_airflow.training import evaluations
from criteo_airflow.training.differences import Evaluated, difference, sentence
from criteo_airflow.training.quality import against_constant

PREVIOUS, LOGISTIC = "the previous one", "the logistic baseline"


@dataclass(frozen=True)
class Score:
    """A row of the comparison."""

    name: str
    auc: float | None
    log_loss: float
    role: str = ""  # what the headline calls another model
    difference: Difference | None = None  # the report's model minus this one, on the same rows
    command: str = ""  # that would give it, if the rows may be the same


def scores_of(data: ReportData) -> list[Score]:
    """The model, the constant baseline, and any logistic baseline and previous model."""
    if (model := data.model) is None:
        return []
    metrics = model.metrics
    scores = [
        Score("This model", metrics.auc, metrics.log_loss),
        Score("Baseline", None if metrics.auc is None else 0.5, metrics.baseline_log_loss),
    ]
    if (comparison := model.comparison) and (serving := comparison.serving):
        against = comparison.against_serving
        return [
            *scores,
            Score("Previous: serving", serving.auc, serving.log_loss, PREVIOUS, against),
        ]
    keys = [row["key"] for row in data.models]
    if model.key not in keys:
        return scores
    own = data.read(evaluations.stored, model)
    sweep = data.run.result.get("sweep", []) if data.run else []
    tried = {each["model_key"] for combination in sweep for each in combination["models"]}
    previous = [row for row in data.models[: keys.index(model.key)] if row["key"] not in tried][-1:]
    logistic = [row for row in data.models if row["model"] == "logistic"]
    if own and not any(row["key"] == model.key for row in logistic):
        # The strongest one, so that a badly tuned baseline flatters no model.
        for row in sorted(logistic, key=lambda row: -(row["auc"] or 0)):
            if (score := _score(data, model, own, row)).difference:
                scores.append(replace(score, name=f"Logistic: {name_of(row)}", role=LOGISTIC))
                previous = [each for each in previous if each is not row]
                break
    return scores + [_score(data, model, own, row) for row in previous]


def _score(
    data: ReportData, model: ModelManifest, own: Evaluated | None, row: dict[str, Any]
) -> Score:
    score = Score(f"Previous: {name_of(row)}", row["auc"], row["log_loss"], PREVIOUS)
    other = data.find(ModelManifest, row["key"])
    if not other or (other.metrics.rows, other.metrics.clicks) != (
        model.metrics.rows,
        model.metrics.clicks,
    ):
        return score
    if own and (theirs := data.read(evaluations.stored, other)):
        return replace(
            score, difference=difference(own, theirs) if own.has_rows_of(theirs) else None
        )
    return replace(score, command=f"criteo compare {model.key} {other.key}")


def standing(model: ModelManifest, scores: list[Score]) -> tuple[bool, str]:
    """Whether all is well, and the headline's sentences."""
    constant = against_constant(model.metrics)
    if constant.auc is None:
        return False, "The test rows are all of one class, so the model has no AUC."
    if constant.auc.sign <= 0 or constant.log_loss.value >= 0:
        return False, "The model does not beat the baseline."
    is_well, sentences = True, list[str]()
    for score in reversed(scores):
        subject = "It" if sentences else "The model"
        if (found := score.difference) and found.auc:
            is_well &= found.auc.sign >= 0 and found.log_loss.sign <= 0
            sentences.append(sentence(found, subject, score.role))
        elif score.command:
            sentences.append(f"{subject} has not been compared with {score.role}.")
    return is_well, " ".join(sentences) or "The model beats the baseline."
