"""Tells whoever is on call, through the Airflow notifier that the settings name."""

import json
import logging
import pkgutil
from typing import Literal

from airflow.sdk import BaseNotifier, Context, get_current_context

from criteo_airflow.airflow.conf import Setup
from criteo_airflow.airflow.wording import for_airflow
from criteo_airflow.errors import CriteoError
from criteo_airflow.settings.chain import NotifierSettings

log = logging.getLogger(__name__)

Kind = Literal["failure", "drift", "refused promotion", "late day", "missing day"]

# For the arguments that mail and chat notifiers have, unless the options give them.
TEMPLATES = {
    "subject": "{{ alert.subject }}",
    "html_content": "<p>{{ alert.message | e }}</p>",
    "text": "{{ alert.subject }}\n{{ alert.message }}",
}


def notifier() -> BaseNotifier | None:
    """A new one each time, because sending overwrites its templates."""
    settings = NotifierSettings.load({})
    if settings.notifier is None:
        return None
    try:
        kind = pkgutil.resolve_name(settings.notifier)
        if not (isinstance(kind, type) and issubclass(kind, BaseNotifier)):
            raise TypeError("it is not a subclass of Airflow's BaseNotifier")
        templates = {name: TEMPLATES[name] for name in TEMPLATES.keys() & kind.template_fields}
        return kind(**templates | json.loads(settings.notifier_options))
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise CriteoError(
            f"The notifier {settings.notifier} cannot be made ({error}). Check --notifier, "
            "and that --notifier-options is a JSON object of its arguments."
        ) from None


def alert(kind: Kind, message: str, context: Context | None = None) -> bool:
    """Whether nothing is left to send. A notifier that fails must not fail the work too."""
    context = context or get_current_context()
    task, message = context["ti"], for_airflow(message, Setup.of(context["dag"]))
    subject = f"{task.dag_id}: {kind} in {task.task_id} of {task.run_id}"
    # A value in the context is never rendered itself, so the message stays text.
    told = {**context, "alert": {"kind": kind, "subject": subject, "message": message}}
    try:
        if send := notifier():
            send(told)
    except Exception as error:
        # Only its class: a webhook's address, which is a secret, may be in its text.
        log.error("The notifier failed to report the %s: %s", kind, type(error).__name__)
        return False
    return True
