"""Warm starts, promotion, rollback and expiry, with real training in this process."""

import gzip
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest

from criteo_airflow.errors import CriteoError, NothingToDo
from criteo_airflow.formats.reader import read_shard
from criteo_airflow.lines import order, promotion, recording
from criteo_airflow.lines.changes import accept_changes
from criteo_airflow.lines.line import Line
from criteo_airflow.lines.summary import day_row, require_fresh
from criteo_airflow.manifests.dataset import DatasetManifest
from criteo_airflow.manifests.line import LineDay
from criteo_airflow.manifests.model import EarlierModels, ModelManifest
from criteo_airflow.sources.synthetic import write_days
from criteo_airflow.training import defaults
from criteo_airflow.training.differences import difference
from tests.daily.lines import Driver, rewrite, ruinous_config

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    write_days(folder / "source", 4, 3000)
    driver = Driver(folder / "source", folder / "store", max_vocab_size=100_000)
    driver.add(0, 1, 2)
    return driver


@pytest.fixture
def driver(trained, tmp_path):
    """A copy of a line with three trained days."""
    source = shutil.copytree(trained.source, tmp_path / "source")
    return Driver(source, shutil.copytree(trained.store, tmp_path / "store"))


def name_the_copied_source(driver):
    line = driver.line()
    moved = line.fixed.model_copy(update={"source": str(driver.source)})
    Line(line.store, line.name, moved).save_settings()


def take_the_copied_source(driver):
    """As a backfill from there does, which finds the same rows in the new files."""
    name_the_copied_source(driver)
    for number in range(3):
        with pytest.raises(NothingToDo):
            driver.add(number)


def true_auc(line, model_dir, file, held_out_of=None):
    """By an exported model on raw rows: all, or those in the test split of that day's data set."""
    from sklearn.metrics import roc_auc_score

    from criteo_airflow.serving.scorer import Scorer

    rows = [row.split("\t") for row in gzip.decompress(file.read_bytes()).decode().splitlines()]
    labels = np.array([int(row[0]) for row in rows])
    scores = np.concatenate(list(Scorer(model_dir).score_file(str(file))))
    chosen = slice(None)
    if held_out_of is not None:
        dataset = DatasetManifest.get(line.store, line.days[held_out_of].dataset)
        batches = (
            b for shard in dataset.test.shards for b in read_shard(line.store, dataset, shard)
        )
        dense = np.log1p([[max(int(cell or 0), 0) for cell in row[1:14]] for row in rows])
        chosen = [np.abs(dense - row).sum(1).argmin() for b in batches for row in b.dense]
    return pytest.approx(roc_auc_score(labels[chosen], scores[chosen]), abs=1e-4)


def model_dir(line, number):
    return day_row(line, number)["model_dir"]


@slow
def test_a_line_of_logistic_models_keeps_its_kind_and_exports_it(trained, tmp_path):
    driver = Driver(trained.source, tmp_path, embedding_dim=8)
    driver.add(0, model="logistic")
    line = driver.add(1)
    assert (
        ModelManifest.get(line.store, line.days[1].model).hyperparameters.model.name == "logistic"
    )
    assert line.days[1].next_day_auc == true_auc(
        line, model_dir(line, 0), driver.source / "day_1.gz"
    )


@slow
def test_next_day_auc_is_that_of_yesterdays_exported_model(driver):
    line = driver.line()
    assert line.days[0].next_day_auc is None
    assert line.days[2].next_day_auc == true_auc(
        line, model_dir(line, 1), driver.source / "day_2.gz"
    )


def state_of(line, number):
    """The shapes of a checkpoint's network, and its vectors and accumulators by feature."""
    from criteo_airflow.manifests.checkpoint import Checkpoint

    model = ModelManifest.get(line.store, line.days[number].model)
    checkpoint = Checkpoint.read(line.store, Checkpoint.path_in(model.attempt_folder))
    content = line.store.read(checkpoint.file.path)
    arrays = {t.name: np.ndarray(t.shape, t.dtype, content, t.offset) for t in checkpoint.tensors}
    tables = [
        (arrays.pop(f"embeddings/{n}"), arrays.pop(f"embeddings/{n}/accumulator"))
        for n in range(26)
    ]
    return {name: array.shape for name, array in arrays.items()}, tables


@slow
def test_tables_and_optimiser_state_grow_and_keep_their_rows(driver, tmp_path, monkeypatch):
    config = tmp_path / "still.yaml"
    config.write_text("trainer: {optimizer_config: {lr_config: {learning_rate: 0}}}")
    # As if this day were large enough for the larger default shape.
    monkeypatch.setattr(defaults, "LARGE_ROWS", 1)
    line = driver.add(3, config=str(config))
    (old_network, old), (new_network, new) = state_of(line, 2), state_of(line, 3)
    assert new_network == old_network
    assert sum(line.days[3].vocab_sizes) > sum(line.days[2].vocab_sizes)
    for (old_vectors, old_squares), (vectors, squares) in zip(old, new, strict=True):
        known = len(old_vectors)
        assert (vectors[:known] == old_vectors).all() and (vectors[known:] == vectors[0]).all()
        assert (squares[:known] >= old_squares).all()


@slow
def test_max_age_fails_while_a_day_has_changed_at_the_source(driver, caplog):
    def check():
        require_fresh(driver.line(), timedelta(days=1))

    check()
    name_the_copied_source(driver)
    for gone in ("day_0.gz", "day_2.gz"):
        (driver.source / gone).unlink()
    with pytest.raises(CriteoError, match=r"files of day 1 \S+ have changed.*criteo backfill"):
        check()
    with pytest.raises(NothingToDo):  # its file was only copied
        driver.add(1)
    rewrite(driver.source / "day_3.gz", lambda rows: rows[:900])  # which it has not learned from
    check()
    rewrite(driver.source / "day_1.gz", lambda rows: rows[:2900])
    with pytest.raises(CriteoError, match="changed at the source"):
        check()
    shutil.rmtree(driver.source)
    check()
    assert "could not be checked" in caplog.text


@slow
def test_another_model_shape_is_refused(driver, tmp_path):
    (config := tmp_path / "wide.yaml").write_text("task: {model: {top_mlp: [256, 1]}}")
    for flags in ({"model": "dcn_v2"}, {"config": str(config)}):
        with pytest.raises(CriteoError, match="start a new line"):
            driver.add(3, **flags)


@slow
def test_a_model_is_refused_if_another_began_to_serve_and_expiry_spares_what_serves(driver):
    promotion.roll_back(driver.line(), 0)
    finish = driver.prepare(3)
    promotion.roll_back(driver.line())
    assert finish().is_refused  # the serving model has changed since

    line = driver.line()
    assert line.days[3].earlier == EarlierModels(
        previous=line.days[0].model, serving=line.days[0].model
    )
    expected = true_auc(line, model_dir(line, 0), driver.source / "day_3.gz", 3)
    assert line.days[3].serving_auc == expected
    assert line.serving.current.day == 2 and not line.rolled_back
    recording.expire_old_days(line, 3, 1)
    kept = [number for number in line.days if model_dir(line, number)]
    assert kept == [1, 2, 3]  # the one to roll back to, the serving one and the last
    assert [each.key for each in DatasetManifest.all(line.store)] == [line.days[3].dataset]

    rewrite(driver.source / "day_1.gz", lambda rows: rows[:2900])
    with pytest.raises(CriteoError, match=r"--keep-days has removed.*--days 0-3 --redo"):
        driver.add(1)
    assert driver.add(0, 1, redo=True).stale == [2, 3]


@slow
def test_a_redo_keeps_the_serving_model_until_it_catches_up(driver):
    take_the_copied_source(driver)
    rewrite(driver.source / "day_1.gz", lambda rows: rows[500:])
    old = driver.line()
    old_model, old_serving = model_dir(old, 2), old.serving
    line = driver.add(1)
    assert line.serving == old_serving and not line.days[1].promoted
    with pytest.raises(CriteoError, match=r"is stale.*--days 2"):
        require_fresh(line, timedelta(days=1))

    line = driver.add(2)
    assert line.days[2].earlier.previous == line.days[1].model
    # The old model numbers its tokens differently.
    assert line.days[2].serving_auc == true_auc(line, old_model, driver.source / "day_2.gz", 2)
    assert line.serving.current.model == line.days[2].model != old_serving.current.model
    require_fresh(line, timedelta(days=1))


@slow
def test_a_redone_day_whose_later_days_were_kept_is_not_started_from(driver):
    take_the_copied_source(driver)
    rewrite(driver.source / "day_1.gz", lambda rows: rows[500:])
    before = driver.add(1)
    line = accept_changes(before, [])
    require_fresh(line, timedelta(days=1))
    assert promotion.last_accepted(line, line.before(3)) == (2, before.days[2].model)
    assert promotion.last_accepted(line, line.before(2)) == (1, before.days[1].model)
    promotion.roll_back(line, 1)  # to a model whose ids day 2 does not have
    line = driver.line()
    assert promotion.last_accepted(line, line.before(3)) == (0, before.days[0].model)


@slow
def test_the_day_after_a_rollback_starts_from_the_serving_models_weights(driver, tmp_path):
    promotion.roll_back(driver.line())
    promotion.roll_back(driver.line())
    assert not driver.line().stale
    (config := tmp_path / "still.yaml").write_text(
        "trainer: {optimizer_config: {lr_config: {learning_rate: 0}}}"
    )
    line = driver.add(3, config=str(config))
    assert [day_row(line, n)["rolled_back"] for n in line.days] == [False, True, True, False]
    for (old_vectors, _), (vectors, _) in zip(
        state_of(line, 0)[1], state_of(line, 3)[1], strict=True
    ):
        known = len(old_vectors)
        assert (vectors[:known] == old_vectors).all() and (vectors[known:] == vectors[0]).all()
    assert driver.add(3, redo=True).days[3].earlier.previous == line.days[0].model


@slow
def test_a_refused_model_is_not_started_from_even_in_a_redo_that_keeps_one_day(driver, tmp_path):
    rewrite(driver.source / "day_0.gz", lambda rows: rows[100:])
    driver.add(0, keep_days=1)
    line = driver.add(1, config=ruinous_config(tmp_path), keep_days=1)
    assert line.days[1].refused and "log loss" in line.days[1].verdict
    line = driver.add(2, keep_days=1)
    assert line.days[2].earlier.previous == line.days[0].model and line.days[2].promoted


@slow
def test_a_skipped_days_model_is_not_started_from_although_it_serves(driver):
    order.skip(driver.line(), 2, "")
    line = driver.add(3)
    assert line.days[3].earlier == EarlierModels(
        previous=line.days[1].model, serving=line.days[2].model
    )


@slow
@pytest.mark.parametrize("lost", ["dataset", "model"])
def test_rebuilding_a_moved_day_keeps_its_place(driver, lost):
    before = driver.line()
    day, serving = before.days[1], before.serving
    root = {"dataset": "criteo_balanced", "model": "criteo_models"}[lost]
    before.store.remove(f"{root}/{getattr(day, lost)}")
    assert driver.prepare(1)() is None
    line = driver.line()
    assert not line.stale and line.is_done(1) and line.serving.current == serving.current
    assert (line.days[1].model == day.model) == (lost == "dataset")
    promotion.roll_back(line)
    assert driver.line().serving.current.model == line.days[1].model


def crash_before_the_record(finish):
    put = Line.put

    def failing(line, number, record):
        if isinstance(record, LineDay):
            raise KeyboardInterrupt
        put(line, number, record)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Line, "put", failing)
        finish()


def served_days(driver):
    serving = driver.line().serving
    return [served.day for served in (*serving.earlier, serving.current)]


@slow
@pytest.mark.parametrize("then", ["retry", "rerun", "rerun with other settings"])
def test_a_promotion_that_crashed_counts_once(driver, then):
    crash_before_the_record(finish := driver.prepare(3))
    crashed = driver.line().serving.current
    assert crashed.day == 3 and 3 not in driver.line().days
    if then != "retry":
        finish = driver.prepare(3, **({"batch_size": 100} if "other" in then else {}))
    assert finish().is_promoted
    assert finish().is_promoted  # after a crash before it was announced
    assert (driver.line().serving.current == crashed) == ("other" not in then)
    assert served_days(driver) == [0, 1, 2, 3]
    promotion.roll_back(driver.line())
    assert served_days(driver) == [0, 1, 2]


@slow
@pytest.mark.parametrize("is_recorded", [False, True])
def test_a_retried_promotion_does_not_undo_a_rollback(driver, is_recorded):
    finish = driver.prepare(3)
    finish() if is_recorded else crash_before_the_record(finish)
    promotion.roll_back(driver.line())
    assert not finish().is_promoted
    assert served_days(driver) == [0, 1, 2] and driver.line().next_day == 4


@slow
def test_a_retried_run_rolls_back_once(driver):
    assert [promotion.roll_back(driver.line(), run=run).day for run in "aab"] == [1, 1, 0]
    assert [each.from_day for each in driver.line().rollbacks] == [2, 1]


@slow
def test_rollbacks_at_the_same_time_each_go_one_back(driver):
    lines = [driver.line(), driver.line()]
    assert lines[0].serving == lines[1].serving  # both have read it
    with ThreadPoolExecutor() as pool:
        list(pool.map(promotion.roll_back, lines))
    assert served_days(driver) == [0]


@slow
@pytest.mark.parametrize("change", ["rollback", "skip"])
def test_a_change_waits_for_a_promotion_under_way(driver, monkeypatch, change):
    finish, judge = driver.prepare(3), promotion._judge
    changes = {
        "rollback": lambda: promotion.roll_back(driver.line()),
        "skip": lambda: order.skip(driver.line(), 3, ""),
    }
    other = threading.Thread(target=changes[change])

    def judge_while_the_other_tries(*arguments):
        other.start()
        other.join(0.5)
        assert other.is_alive()
        return judge(*arguments)

    monkeypatch.setattr(promotion, "_judge", judge_while_the_other_tries)
    assert finish().is_promoted
    other.join()
    assert served_days(driver) == ([0, 1, 2] if change == "rollback" else [0, 1, 2, 3])


@slow
def test_a_day_that_is_skipped_during_its_last_checks_is_not_promoted(driver, monkeypatch):
    finish = driver.prepare(3)
    monkeypatch.setattr(
        "tests.daily.lines.publish_line", lambda *_: order.skip(driver.line(), 3, "")
    )
    with pytest.raises(NothingToDo, match="skipped on purpose"):
        finish()
    assert served_days(driver) == [0, 1, 2] and 3 not in driver.line().days


@slow
def test_promotion_has_the_intervals_of_criteo_compare(driver):
    from criteo_airflow.training.comparison import EarlierModel, evaluate_split

    line = driver.line()
    store, day = line.store, line.days[2]
    dataset = DatasetManifest.get(store, day.dataset)
    new, old = (
        evaluate_split(store, dataset, EarlierModel(store, key, dataset).predict, 1)
        for key in (day.model, day.earlier.serving)
    )
    assert ModelManifest.get(store, day.model).comparison.against_serving == difference(new, old)
