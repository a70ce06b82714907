"""
## Daily training: add one day and warm-start the model

Adds one day to a **line**, which is a series of daily models that share their ids. The day's
model is warm-started from the last accepted model: the last one that was neither refused nor
rolled back.

A scheduled or backfilled run takes the day of its data interval. Any other run names its *Day* in
the form, or takes the line's next day. Unpausing the DAG starts only yesterday's run.

The settings come from the settings file that this DAG's file names, or from `CRITEO_*` variables.
For a second line, copy the file, and give the copy its own id and a settings file with its `line`.

A new line needs a source, from its settings or the form. The Backfill dialog sends the form only if
you tick *Override parameters on existing runs*.

| Task | Does |
|---|---|
| `roll_back` | Rolls back or announces a rollback, if there is one. It is skipped otherwise. |
| `wait_for_day` | Waits until the day is at the source, with `_SUCCESS` or unchanged files. |
| `plan` | Stores the run's settings. Ends the run if the day is finished and unchanged. |
| `download`, `upload`, `rebalance` | Fetch and parse the day, unless either DAG has done so. |
| `wait_for_previous_day` | Waits for the previous day's vocabulary and model. |
| `check_drift` | Stops a day that repeats an earlier day, or is unlike the days before it. |
| `vocab` … `output_sensor` | Extend the vocabulary, and write and check the day's data set. |
| `train` | Evaluates the last accepted model on this day, and warm-starts from it. |
| `promote` | Makes the last checks, records the day, and promotes or refuses its model. |
| `deploy` | Takes the line's serving model to a SageMaker endpoint and MLflow's alias. Optional. |
| `clean` | Deletes intermediate files. Optional. |

`promote` stops a day on which the previous model's AUC has fallen or its calibration has moved.
If the day passes and `feast` is set, it publishes the day's history features. It then
refuses a model that is clearly worse than the serving model or a constant prediction, or that is
badly calibrated.

### When something goes wrong

Only `promote` adds a day to the line, so it is always safe to clear a run or to trigger it again.
To change a setting, trigger a new run: the tasks after `plan` use the settings that it stored.
Error messages say what to do, and *Criteo* in the side bar shows the state of the line.

To skip a day or to roll back, trigger a run with that *Action* and a *Reason*. A skip needs the
*Day*. A rollback updates the asset and the endpoint too.

| You see | It means | Do |
|---|---|---|
| A late day | It is missing, or still changing. | Deliver it, or skip it. |
| `wait_for_previous_day` fails | An earlier day is missing or stale. | Backfill forwards from it. |
| Days are stale | An old day has changed. | Backfill them, or keep them with `accept_changes`. |
| `check_drift` fails | The rows have drifted. | Repair them and clear it, or set *Accept drift*. |
| `promote` reports drift | The previous model did badly on the day. | Do the same, or skip it. |
| `promote` is skipped | The serving model stays in service. | Read the reason in the log. |
| A promoted model does badly | The checks missed something. | Roll it back. |
| A setting is refused | It would change what the ids mean. | Name a new `line`. |
| The conf cannot set something | It is reserved for the deployment. | Use the settings file. |

For the other tasks, see `criteo_snapshot`.
"""

from airflow.sdk import DAG, CronDataIntervalTimetable, chain

from criteo_airflow.airflow.actions import roll_back
from criteo_airflow.airflow.dag_setup import DEFAULT_ARGS, set_up
from criteo_airflow.airflow.daily_sensors import wait_for_day, wait_for_previous_day
from criteo_airflow.airflow.daily_steps import check_drift, plan, promote
from criteo_airflow.airflow.groups import fetch_and_parse, make_dataset
from criteo_airflow.airflow.steps import clean, train
from criteo_airflow.airflow.training_tasks import deploy

with DAG(
    "criteo_daily",
    description="Daily training: add one day and warm-start the model",
    doc_md=__doc__,
    schedule=CronDataIntervalTimetable("0 0 * * *", timezone="UTC"),
    catchup=False,
    is_paused_upon_creation=True,
    default_args=DEFAULT_ARGS,
) as dag:
    chain(
        roll_back(),
        wait_for_day(),
        days := plan(),
        fetch_and_parse(days),
        wait_for_previous_day(),
        check_drift(),
        make_dataset(),
        train(),
        promote(),
        deploy(),
        clean(),
    )

set_up(dag, settings=None)  # or a settings file beside this one, such as "acme.yaml"
