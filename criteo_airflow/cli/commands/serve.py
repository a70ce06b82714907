import json
import logging
import os
import signal
import threading
from contextlib import suppress
from typing import Any

import click

from criteo_airflow.cli.lines import existing_line
from criteo_airflow.cli.models import chosen_model, model_flags
from criteo_airflow.cli.terminal import errors_as_messages, json_flag, show_fields


@click.command()
@model_flags
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8080,
    envvar=["AIP_HTTP_PORT", "SAGEMAKER_BIND_TO_PORT"],
    help="0 takes any. Default: $AIP_HTTP_PORT, $SAGEMAKER_BIND_TO_PORT or 8080.",
)
@click.option(
    "--host",
    default="127.0.0.1",
    help="0.0.0.0 lets other machines in, without a login. Default: 127.0.0.1.",
)
@json_flag
def command(port: int, host: str, as_json: bool, **given: Any) -> None:
    """Score raw rows over HTTP, as SageMaker and Vertex AI expect. Prints its URL once ready.

    With --line, it follows the line's promotions and rollbacks. --model defaults to
    $AIP_STORAGE_URI.
    """
    from criteo_airflow.lines.promotion import serving_model
    from criteo_airflow.serving import server
    from criteo_airflow.serving.following import Service

    _log_with_times()
    if not (given["model"] or given["line"]):
        given["model"] = os.environ.get("AIP_STORAGE_URI")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Not `prints_result`: the result is printed long before the command ends.
    with suppress(KeyboardInterrupt):
        with errors_as_messages(as_json):
            # First, so that a port in use is refused at once, and because Vertex AI restarts a
            # container that is slow to take connections. An empty host would mean every interface.
            listener, url = server.listen(host or "127.0.0.1", port)
            service = Service(chosen := chosen_model(given))
            if chosen.line:
                line = existing_line(given)
                choose = [lambda known: serving_model(line.again(), known)]
                threading.Thread(target=service.follow, args=choose, daemon=True).start()
        ready = {"url": url, "model_dir": chosen.model_dir, "model_key": service.model.key}
        if as_json:
            click.echo(json.dumps(ready))
        else:
            show_fields(ready)
        click.echo(f"POST rows to {url}/invocations. Ctrl-C stops the server.", err=True)
        server.run(server.make_app(service), listener)


def _log_with_times() -> None:
    logger, handler = logging.getLogger("criteo_airflow"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
