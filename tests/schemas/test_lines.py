"""A line with a schema of the user's."""

import random

import pytest

from criteo_airflow.errors import CriteoError, Drifted
from criteo_airflow.lines.drift import drift_of
from criteo_airflow.lines.summary import day_row
from criteo_airflow.manifests.line import Figures
from criteo_airflow.manifests.vocabulary import VocabularyManifest
from criteo_airflow.settings.daily import GuardSettings
from criteo_airflow.stages.values import counting, rare
from criteo_airflow.stages.vocab import geometry
from tests.daily.lines import Driver
from tests.schemas import logs

SCHEMA = logs.SCHEMA + "  weekday: day_of_week\n"


@pytest.fixture
def driver(source, store, schema):
    schema.write_text(SCHEMA)
    return Driver(source, store, train=False, workers=1)


def values(line, number, feature):
    return logs.vocabulary(day_row(line, number), feature)[1:]


def remembered(line, number):
    [feature] = VocabularyManifest.get(line.store, line.days[number].vocabulary).features
    return feature.running_counts.rows if feature.running_counts else 0


def write_users(source, days):
    """Each day's clicks differ, so that none repeats another."""
    rows = [
        [{"clicked": int(n == number), "user": user} for n, user in enumerate(users)]
        for number, users in enumerate(days)
    ]
    logs.write_days(source, rows)


def test_a_line_keeps_its_schema_when_the_file_is_gone(driver, schema):
    driver.add(0, schema=str(schema), history="hour + site")
    schema.unlink()
    driver.add(1, history="site+hour")
    line = driver.add(2, schema=str(schema))
    for feature in (0, 1, 3, 4, 5):
        first, last = values(line, 0, feature), values(line, 2, feature)
        assert last[: len(first)] == first and len(set(last)) == len(last)
    assert values(line, 2, 5) == ["4", "5", "6"]
    assert not any(day.drift for day in line.days.values())
    with pytest.raises(CriteoError, match="no such file"):
        driver.open(schema=f"{schema}.mistyped")
    with pytest.raises(CriteoError, match=r"started with --history site\+hour"):
        driver.open(history="site")


def test_another_schema_is_refused_with_what_differs(driver, schema):
    driver.add(0, schema=str(schema))
    changes = {
        "'user id' was .*3.*, and is now .*4": SCHEMA.replace("count: 3", "count: 4"),
        "'price' is gone; the feature 'cost' is new": SCHEMA.replace("price", "cost"),
        '`label` was "clicked"': SCHEMA.replace("clicked", "bought"),
        "another order": SCHEMA.replace("  price: number\n", "") + "  price: number",
    }
    for difference, text in changes.items():
        schema.write_text(text)
        with pytest.raises(CriteoError, match=f"{difference}.*start a new line"):
            driver.open(schema=str(schema))
    with pytest.raises(CriteoError, match="not Criteo's"):
        driver.open(schema="criteo")
    schema.write_text(f"# The same.\n{SCHEMA}")
    assert driver.add(1, schema=str(schema)).next_day == 2


@pytest.mark.parametrize(("partition", "reads"), [(3, 99), (9999, 99), (9999, 2)])
def test_rare_values_are_counted_across_days_and_then_forgotten(
    driver, schema, source, command, store, monkeypatch, partition, reads
):
    monkeypatch.setattr(counting, "PARTITION_ENTRIES", partition)
    monkeypatch.setattr(geometry, "TASK_READS", reads)  # too few make it count in rounds
    monkeypatch.setattr(geometry, "TASK_BYTES", 100)
    monkeypatch.setattr(geometry, "FEW_THREADS", 0)
    monkeypatch.setattr(rare, "REMEMBERED_DAYS", 2)
    schema.write_text("label: clicked\nfeatures: {user: {type: category, min_count: 3}}")
    extra = [["slow", "late", "late"], [], ["slow"], ["late"], ["slow"], []]
    days = [["usual"] * 9 + [f"{n}-{k}" for k in range(5)] + own for n, own in enumerate(extra)]
    write_users(source, days)
    driver.add(0, 1, 2, schema=str(schema))
    assert command("clean", store=store)["freed_bytes"]
    assert command("verify", store=store)["removed"] == []
    line = driver.add(3, 4, 5)
    assert [values(line, n, 0) for n in (3, 4)] == [["usual"], ["usual", "slow"]]
    assert [remembered(line, n) for n in range(6)] == [7, 12, 11, 12, 11, 10]


def test_rare_counts_have_a_limit_and_end_with_a_full_vocabulary(
    driver, schema, source, monkeypatch
):
    monkeypatch.setattr(rare, "MAX_VALUES", 4)
    schema.write_text("label: clicked\nfeatures: {user: {type: category, max_size: 2}}")
    write_users(source, ["aaaabcdefgh", "aaaaxxxyyij", "aaaaxxyyyzz"])
    line = driver.add(0, 1, 2, schema=str(schema))
    assert [remembered(line, n) for n in range(3)] == [4, 0, 0]
    assert values(line, 1, 0) == values(line, 2, 0) == ["a", "x"]


def test_lost_counts_are_found_and_made_again(driver, schema, command, store):
    line = driver.add(0, 1, schema=str(schema))
    path = store / "criteo_vocab" / line.days[1].vocabulary / "running_tallies" / "feature_1"
    before = path.read_bytes()
    path.write_bytes(before[::-1])
    assert "running_tallies" in command("verify", store=store, repair=True)["removed"][0]
    assert driver.add(1).is_done(1) and path.read_bytes() == before
    assert driver.add(2).next_day == 3


CHANGES = {
    "price missing 100.0%": lambda row: {"price": ""},
    "site missing 100.0%": lambda row: {"site": ""},
    "site unknown 100.0%": lambda row: {"site": row["site"] + "!"},
    "tags unknown 100.0%": lambda row: {"tags": "new|newer"},
    "query with uncommon values 100.0%": lambda row: {"query": row["query"].upper()},
}


def test_drift_is_told_by_the_users_names(driver, schema, source):
    days = [logs.day_of_logs(day, 1500) for day in range(3)]
    for row in (row for day in days for row in day):
        row["query"] = row["query"][:3]
    logs.write_days(source, days)
    driver.add(0, 1, schema=str(schema))
    for figure, change in CHANGES.items():
        logs.write_csv(source / "day_2.csv", [row | change(row) for row in days[2]])
        with pytest.raises(Drifted, match=figure):
            driver.begin(2)
    logs.write_csv(source / "day_2.csv", days[0][::-1])
    with pytest.raises(Drifted, match="repeat day 0"):
        driver.begin(2)


def test_small_days_raise_no_false_alarm(driver, schema, source):
    logs.write_days(source, [logs.day_of_logs(day, 12 + day % 3 * 9) for day in range(9)])
    assert driver.add(*range(9), schema=str(schema)).next_day == 9


@pytest.mark.parametrize(("rows", "share"), [(3, 0.01), (12, 0.05), (40, 0.4)])
def test_a_thousand_features_raise_no_false_alarm(rows, share):
    draw = random.Random(0).random

    def day():
        missing = {str(n): sum(draw() < share for _ in range(rows)) / rows for n in range(1000)}
        return Figures(rows=rows, click_rate=0, missing=missing, unknown={})

    days = [day() for _ in range(20)]
    assert [drift_of(days[n], days[:n], GuardSettings()) for n in range(20)] == [[]] * 20


def test_a_line_needs_names_that_give_the_days(driver, schema, source):
    with pytest.raises(CriteoError, match="no days, and a run waits for its day"):
        driver.open(schema=str(schema), source=str((source / "day_0.csv").rename(source / "a.csv")))
