"""Finds the project's DAGs and their copies in Airflow's database, where no DAG file is read."""

from airflow.models.dag import DagTag
from airflow.models.serialized_dag import SerializedDagModel
from airflow.utils.session import create_session
from sqlalchemy import select

from criteo_airflow.airflow.conf import Setup


def known_dags() -> dict[str, Setup]:
    """By id. A DAG whose file is gone is among them, because its runs are still shown."""
    with create_session(scoped=False) as session:
        tagged = session.scalars(select(DagTag.dag_id).where(DagTag.name == Setup.TAG))
        dags = {name: SerializedDagModel.get_dag(name, session=session) for name in sorted(tagged)}
    return {n: Setup.of(dag) for n, dag in dags.items() if dag and Setup.TAG in dag.default_args}
