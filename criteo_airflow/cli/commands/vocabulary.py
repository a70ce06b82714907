from typing import Any

import click

from criteo_airflow.cli.flags import flags
from criteo_airflow.cli.lines import day_number, existing_line
from criteo_airflow.cli.terminal import Result, prints_result
from criteo_airflow.errors import CriteoError
from criteo_airflow.settings import StoreSettings
from criteo_airflow.settings.daily import LineNameSettings


@click.command("vocabulary")
@flags(StoreSettings, LineNameSettings)
@click.option("--day", required=True, metavar="DAY", help="Its number, or its date as YYYY-MM-DD.")
@prints_result()
def command(day: str, **given: Any) -> Result:
    """Give the vocabulary files of any day of a line.

    An old day's are made again from what each day added. They stay until another day is finished.
    """
    from criteo_airflow.stages.vocab.storing import whole_vocabulary

    line = existing_line(given)
    if (found := line.days.get(number := day_number(line, day))) is None:
        raise CriteoError(f"Line {line.name} has no {line.title(number)}. See `criteo status`.")
    vocabulary = whole_vocabulary(line.store, found.vocabulary)
    return {
        "day": number,
        "vocabulary": vocabulary.key,
        "vocab_dir": line.store.address(vocabulary.files_folder(vocabulary.key)),
        "vocab_sizes": vocabulary.sizes,
    }
