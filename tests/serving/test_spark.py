import os
import shutil
import sys

import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from criteo_airflow.client import Client
from criteo_airflow.schema import DENSE_NAMES, HASH_NAMES
from tests.serving.servers import PATIENCE, serving
from tests.support import criteo_json

pytestmark = pytest.mark.slow

SCHEMA = ", ".join(
    [
        *(f"{name} int" for name in ("label", *DENSE_NAMES)),
        *(f"{name} string" for name in HASH_NAMES),
    ]
)


@pytest.fixture
def spark(tmp_path, monkeypatch):
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        pytest.skip("Spark needs Java 17 or later")
    from pyspark.sql import SparkSession

    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",  # starts sooner
        "spark.python.authenticate.socketTimeout": f"{PATIENCE}s",
        "spark.sql.warehouse.dir": str(tmp_path / "warehouse"),
        "spark.sql.execution.arrow.maxRecordsPerBatch": 400,
    }
    with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as session:
        yield session


def test_a_dataframe_is_written_trained_on_served_and_scored(spark, raw_days, tmp_path):
    from pyspark.sql import functions

    source, store = tmp_path / "clicks", tmp_path / "store"
    clicks = spark.read.csv(list(map(str, raw_days)), SCHEMA, sep="\t")
    day = functions.regexp_extract(functions.input_file_name(), r"day_(\d)\.gz", 1)
    dated = clicks.withColumn(
        "day", functions.date_add(functions.lit("2015-02-15"), day.cast("int"))
    )
    dated.write.partitionBy("day").parquet(str(source))

    criteo_json("preprocess", "--source", source, "--store", store)
    trained = criteo_json("train", "--store", store)

    last_day = spark.read.parquet(str(source)).where("day = '2015-02-17'").repartition(2)
    with serving("--model", trained["model_dir"], "--port", 0) as (server, url):
        schema = f"{last_day.schema.toDDL()}, probability float"
        scored = last_day.mapInArrow(Client(url).score_batches, schema).collect()
        server.terminate()
        assert server.wait(PATIENCE) == 0

    labels, probabilities = ([row[name] for row in scored] for name in ("label", "probability"))
    assert len(scored) == trained["eval_rows"] == 1500
    assert roc_auc_score(labels, probabilities) == pytest.approx(trained["auc"], abs=1e-4)
    loss = log_loss(labels, np.float32(probabilities))
    assert loss == pytest.approx(trained["log_loss"], abs=1e-6)
