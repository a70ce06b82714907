"""The section on a run that has tried several values of training settings."""

from typing import Any

from criteo_airflow.pipeline.sweeps import CHOSEN_BY, FIGURES, with_spread
from criteo_airflow.report.drawing import MAIN, SECOND, canvas, finish, name_rows, scale
from criteo_airflow.report.figures import ABSENT, counted, metric
from criteo_airflow.report.loading import ReportData
from criteo_airflow.report.parts import Chart, Section, Table
from criteo_airflow.settings.sweep import label_of

CHARTED = 9
HEAD = ["Validation log loss", "Validation AUC", "Test log loss", "Test AUC"]

Combination = dict[str, Any]


def section(data: ReportData) -> Section | None:
    if not data.run or not (ranked := data.run.result.get("sweep")):
        return None
    best, key = ranked[0], data.run.result["model_key"]
    seeds = len(best["models"])
    lead = f"{counted(len(ranked), 'combination')} of settings, with {counted(seeds, 'seed')} each."
    if len(ranked) > 1:
        lead += f" The lowest validation log loss is with {label_of(best['settings'])}."
    if seeds > 1:
        seed = next(each["seed"] for each in best["models"] if each["model_key"] == key)
        lead += f" The published model has seed {seed}, which did best."
    tables = [_combinations(ranked), _models(ranked, key)]
    return Section("Sweep", lead, [_chart(ranked[:CHARTED], key)], tables, _notes(ranked))


def _notes(ranked: list[Combination]) -> list[str]:
    notes = ["The test rows had no part in the choice."]
    if len(ranked[0]["models"]) == 1:
        return [*notes, "List several seeds to see how much of a difference is chance."]
    notes.append("Figures are means over the seeds, ± their standard deviation.")
    first, *others = ([model[CHOSEN_BY] for model in each["models"]] for each in ranked)
    if others and min(others[0]) <= max(first):
        notes.append("The seeds of the first two overlap, so their order may be chance.")
    return notes


def _chart(ranked: list[Combination], key: str) -> Chart:
    axes = canvas("validation log loss", left=34, right=24)
    for row, each in enumerate(ranked):
        losses = [model[CHOSEN_BY] for model in each["models"]]
        colours = [SECOND if model["model_key"] == key else MAIN for model in each["models"]]
        axes.plot([min(losses), max(losses)], [row, row], color=MAIN, linewidth=1)
        axes.scatter(losses, [row] * len(losses), 40, colours, linewidths=0, zorder=3)
    name_rows(axes, [f"#{n}" for n in range(1, len(ranked) + 1)])
    scale(axes.xaxis, "{:.5g}".format, most=4)
    note = "Each dot is one seed of a combination in the table. Lower is better."
    return finish(axes, "Spread over seeds", note, {"published": SECOND})


def _combinations(ranked: list[Combination]) -> Table:
    rows = [
        [
            f"#{n} {label_of(each['settings'])}",
            *(with_spread(each, name) or ABSENT for name in FIGURES),
        ]
        for n, each in enumerate(ranked, 1)
    ]
    return Table("Combinations", ["Settings", *HEAD], rows, (0,), marked=0, is_open=True)


def _models(ranked: list[Combination], key: str) -> Table:
    rows = [
        [model["model_key"], f"#{n}", str(model["seed"]), *(metric(model[f]) for f in FIGURES)]
        for n, each in enumerate(ranked, 1)
        for model in each["models"]
    ]
    marked = [row[0] for row in rows].index(key)
    return Table("Each model", ["Model", "Settings", "Seed", *HEAD], rows, marked=marked)
