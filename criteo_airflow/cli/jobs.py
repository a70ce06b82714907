"""The command line of the programs in include/beam_jobs/, which each run one Beam job."""

from typing import Any

import click

from criteo_airflow.cli.commands.preprocess import preprocess_flags
from criteo_airflow.cli.flags import with_settings_file
from criteo_airflow.cli.terminal import Result, prints_result
from criteo_airflow.process import tune_process
from criteo_airflow.settings import Settings


def main(job: str, description: str | None) -> None:
    @click.command(help=description, context_settings={"help_option_names": ["-h", "--help"]})
    @preprocess_flags
    @prints_result()
    def command(**given: Any) -> Result:
        from criteo_airflow.pipeline.commands import run_one_job

        return run_one_job(job, Settings.load(given))

    tune_process()
    with_settings_file(command)()
