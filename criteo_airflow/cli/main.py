"""The entry point, which finds the commands."""

import importlib
import pkgutil

import click

from criteo_airflow.cli import commands
from criteo_airflow.cli.flags import with_settings_file
from criteo_airflow.cli.sections import COMMANDS
from criteo_airflow.process import tune_process

WHOLE_SENTENCE = 200


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(
            each.name.replace("_", "-") for each in pkgutil.iter_modules(commands.__path__)
        )

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in self.list_commands(ctx):
            return None
        module = importlib.import_module(f"{commands.__name__}.{name.replace('-', '_')}")
        return with_settings_file(module.command)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.list_commands(ctx)))
        for title, names in COMMANDS.items():
            found = {name: self.get_command(ctx, name) for name in names.split()}
            with formatter.section(title):
                formatter.write_dl(
                    (name.ljust(width), command.get_short_help_str(WHOLE_SENTENCE))
                    for name, command in found.items()
                    if command
                )


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="criteo-airflow")
def main() -> None:
    """From click logs to a trained ranking model. Start with `criteo demo`."""
    tune_process()


if __name__ == "__main__":
    main()
