"""The source 'terabyte': Criteo's Parquet parts on Hugging Face, pinned to one revision."""

from collections.abc import Generator, Iterator
from typing import Any

from huggingface_hub import constants, hf_hub_url
from huggingface_hub.utils import build_hf_headers

from criteo_airflow.errors import CriteoError
from criteo_airflow.manifests.plan import SourceFile
from criteo_airflow.sources import transfer
from criteo_airflow.sources.checks import Checksum
from criteo_airflow.sources.layouts import ListFolder, by_folder
from criteo_airflow.sources.retries import retried
from criteo_airflow.urls import without_secrets

REPOSITORY = "criteo/CriteoClickLogs"
ADDRESS = f"hf://datasets/{REPOSITORY}"


def folder_lister() -> ListFolder:
    """Lists the newest revision once. Every address names it, so a run reads no other."""
    api = f"{constants.ENDPOINT}/api/datasets/{REPOSITORY}"
    revision = _get_json(api)[0]["sha"]
    files = {}
    for file in _files(f"{api}/tree/{revision}/data?recursive=true"):
        path, lfs = file["path"], file.get("lfs")
        address = f"{ADDRESS}@{revision}/{path}"
        # By checksum, so that a revision which only edits the README keeps every cached day.
        version = f"{path} sha256:{lfs['oid']}" if lfs else address
        files[path] = SourceFile(address=address, size=file["size"], version=version)
    folders = by_folder(files)
    return lambda folder: folders[folder]


def url_of(file: SourceFile) -> str:
    revision, _, path = file.address.removeprefix(f"{ADDRESS}@").partition("/")
    return hf_hub_url(REPOSITORY, path, repo_type="dataset", revision=revision)


def read(file: SourceFile) -> Generator[bytes, None, None]:
    """Streams the file, where hf_hub_download would first put it on this machine's disk."""
    _, has_checksum, digest = file.version.rpartition(" sha256:")
    checksum = Checksum("sha256", bytes.fromhex(digest)) if has_checksum else None
    return transfer.read(url_of(file), file, build_hf_headers(), checksum)


def _files(page: str | None) -> Iterator[dict[str, Any]]:
    while page:
        entries, page = _get_json(page)
        yield from (entry for entry in entries if entry["type"] == "file")


@retried
def _get_json(url: str) -> tuple[Any, str | None]:
    """Also returns the next page's URL. HfApi has no timeout, and ignores REQUESTS_CA_BUNDLE."""
    where = f"{without_secrets(constants.ENDPOINT)} (data set {REPOSITORY})"
    if constants.HF_HUB_OFFLINE:
        raise CriteoError(f"HF_HUB_OFFLINE forbids reaching {where}. Unset it.")
    with transfer.network_errors(where), transfer.request(url, build_hf_headers()) as response:
        if response.status_code != 200:
            raise transfer.refusal(where, response.status_code, response.headers)
        try:
            return response.json(), response.links.get("next", {}).get("url")
        except ValueError:
            raise CriteoError(
                f"{where} answered with an error page, not a listing. Check HF_ENDPOINT and any "
                "proxy."
            ) from None
