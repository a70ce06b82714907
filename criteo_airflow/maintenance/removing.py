"""`criteo delete`: removes a snapshot's data set or model, unless something else needs it."""

from typing import Any

from criteo_airflow.errors import CriteoError
from criteo_airflow.lines.expiry import needed_by
from criteo_airflow.lines.line import Line
from criteo_airflow.maintenance.kinds import keys_of
from criteo_airflow.manifests.dataset import DatasetManifest
from criteo_airflow.manifests.line import Deployment
from criteo_airflow.manifests.model import ModelManifest
from criteo_airflow.stages.deleting import delete_unused
from criteo_airflow.storage import pointers
from criteo_airflow.storage.outputs import Manifest
from criteo_airflow.storage.pointers import LATEST
from criteo_airflow.storage.store import Store

TITLES: dict[type[Manifest], str] = {DatasetManifest: "data set", ModelManifest: "model"}


def delete(store: Store, kind: type[Manifest], wanted: str, *, dry_run: bool) -> dict[str, Any]:
    """`wanted` is a name or a key. Of an output with several names, only that name goes."""
    title, named = TITLES[kind], pointers.names(store, kind)
    key = next((key for key, names in named.items() if wanted in names), wanted)
    if key not in named and key not in keys_of(store, kind):
        raise CriteoError(f"{store.url} has no {title} {wanted!r}. See `criteo status`.")
    folder, names = kind.folder_of(key), named.get(key, [])
    own = [name for name in names if name != LATEST]
    result = {"kind": title, "key": key, "dry_run": dry_run}
    if len(own) > 1:
        if wanted not in own:
            raise CriteoError(
                f"The {title} {key} has the names {', '.join(own)}. Delete each by its name, and "
                "its files go with the last."
            )
        if not dry_run:
            pointers.remove(store, kind, [wanted])
        others = [name for name in own if name != wanted]
        return result | {"removed_names": [wanted], "kept_for": others, "freed_bytes": 0}

    for line in Line.all(store):
        if folder in needed_by(line):
            raise CriteoError(
                f"Line {line.name} needs the {title} {key}, so it stays. To remove a line's older "
                "data sets and models, use --keep-days."
            )
    sizes = store.sizes(folder)  # not by way of the manifest, which may be damaged
    for path in sizes:
        if path.endswith(Deployment.SUFFIX) and (where := Deployment.read(store, path)):
            _refuse_if_serving(store, key, where)
    if not delete_unused(store, [folder], dry_run=dry_run):
        raise CriteoError(f"A run is using the {title} {key}. Delete it once that run has ended.")
    if not dry_run:
        pointers.remove(store, kind, names)
    return result | {"removed_names": names, "kept_for": [], "freed_bytes": sum(sizes.values())}


def _refuse_if_serving(store: Store, key: str, where: Deployment) -> None:
    """SageMaker downloads the model again whenever it adds or replaces an instance."""
    from criteo_airflow.integrations.aws.endpoint import Endpoint

    if Endpoint.serving_from(store, ModelManifest.folder_of(key), where):
        raise CriteoError(
            f"The endpoint {where.endpoint} serves the model {key}, so it stays. Deploy another "
            "model there first, or delete the endpoint."
        )
