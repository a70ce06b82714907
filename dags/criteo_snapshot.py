"""
## From click logs to a trained model

Turns the days at a **source** into one shuffled data set in a **store**, checks it, and trains a
ranking model on it. Trigger it with the form untouched to try it on generated days.

For logs with other columns than Criteo's, set *Schema* to a file that the workers can read, or to
the schema itself as JSON. `criteo schema infer` drafts one. Where the files' names give no days,
the schema's time column does.

The form has what changes from run to run. Every other setting comes from the settings file that
this DAG's file names, or from a `CRITEO_*` variable. *Configuration JSON* can set any that is not
reserved for the deployment. A copy of the file works under any id, schedule and default arguments.

| Task | Does |
|---|---|
| `plan` | Lists the source, checks the settings, store and machines, and names the days to fetch. |
| `download`, `upload` | Put each day where the jobs can read it. Skipped if the store has it. |
| `rebalance` | Parses and validates each row once, into even shards, and finds days by time. |
| `vocab` | Counts and ranks the values of each categorical feature. |
| `vocab_sensor` | Checks the vocabulary files, and that the machines can hold their model. |
| `apply`, `reshard` | Turn values into ids, shuffle across days, and write the output shards. |
| `output_sensor` | Checks the row counts, every shard's size, and a sample of the rows. |
| `publish` | Makes the data set the store's latest, and updates the data set's asset. |
| `list_trials`, `train_each` | If the settings list values, train each combination. |
| `train` | Fits the model, or picks the best one, and updates the model's asset. Optional. |
| `deploy` | Creates or updates a SageMaker endpoint with the model. Optional. |
| `clean` | Deletes intermediate files. Optional. |

With `feast` set, `publish` also publishes the history features.

### When something goes wrong

Finished work is kept, so it is always safe to trigger again: only what is missing gets done.
The reason for a failure is at the end of the task's log, and in the store under `runs/`.

| You see | It means | Do |
|---|---|---|
| `plan` fails | A setting, the schema, the source or the store is wrong. | Trigger anew. |
| `rebalance` names a bad row | It cannot be parsed. | Fix it, or set `max_bad_rows`. |
| A job removed a damaged file | An intermediate file had changed. | Trigger again to rebuild it. |
| A sensor stays deferred | The manifest is not there. | Clear the job before the sensor. |
| A sensor fails | A file disagrees with its manifest. | Do as its message says. |
| A task is up for retry | A network or storage error. | Nothing: it is tried three times. |

After you change the source, the schema or a setting, trigger a new run. Clearing a task after
`plan` keeps the files, the schema and the settings that `plan` stored.
"""

from airflow.sdk import DAG, chain

from criteo_airflow.airflow.dag_setup import DEFAULT_ARGS, set_up
from criteo_airflow.airflow.groups import fetch_and_parse, make_dataset, sweep
from criteo_airflow.airflow.steps import clean, plan, publish, train
from criteo_airflow.airflow.training_tasks import deploy

with DAG(
    "criteo_snapshot",
    description="Click logs to a shuffled data set and a trained ranking model",
    doc_md=__doc__,
    schedule=None,
    is_paused_upon_creation=False,
    default_args=DEFAULT_ARGS,
) as dag:
    chain(
        days := plan(),
        fetch_and_parse(days),  # download, upload, rebalance
        make_dataset(),  # vocab, vocab_sensor, apply, reshard, output_sensor
        publish(),
        sweep(max_active_tis_per_dagrun=1),  # list_trials, train_each
        train(),
        deploy(),
        clean(),
    )

set_up(dag, settings=None)  # or a settings file beside this one, such as "acme.yaml"
