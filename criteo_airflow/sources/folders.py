"""Sources that fsspec reaches: local folders and files, and gs:// and s3:// prefixes."""

import os
import time
from collections.abc import Collection, Generator
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

from criteo_airflow.errors import CriteoError
from criteo_airflow.manifests.plan import SourceFile
from criteo_airflow.schema import Schema
from criteo_airflow.settings.data import Credentials
from criteo_airflow.sources.checks import Checksum, changed, verified
from criteo_airflow.sources.days import SourceListing
from criteo_airflow.sources.layouts import Entries, by_folder, find_days
from criteo_airflow.storage import buckets
from criteo_airflow.storage.store import filesystem
from criteo_airflow.urls import without_secrets

# Reads start small, so that a slice of a day fetches little, and grow to spare requests.
FIRST_READ, LARGEST_READ = 1 << 18, 1 << 24
# The longest that a disk's clock stands still, if it counts whole seconds and if it does not.
COARSE_TICK_SECONDS, FINE_TICK_SECONDS = 2, 0.02


def list_source(
    source: str,
    first_date: date | None,
    credentials: Credentials,
    schema: Schema,
    only: Collection[int] | None = None,
) -> SourceListing | SourceFile:
    if source != without_secrets(source):
        raise CriteoError(
            f"{without_secrets(source)} was given with a password or a query. Leave that out: "
            "buckets are read with the cloud's usual credentials."
        )
    fs, root = filesystem(source, credentials)
    scheme = "" if "file" in fs.protocol else source.partition("://")[0] + "://"
    root = root.rstrip("/")
    listed_ahead: dict[str, Entries] = {}

    def list_ahead(folders: list[str]) -> None:
        """A bucket lists a thousand files in one request, in however many folders they lie."""
        shared = os.path.commonprefix(folders)  # noqa: RUF071 - a bucket's prefix may end in a name
        parent, _, prefix = f"{root}/{shared}".rpartition("/")
        if not (scheme and prefix):  # without a prefix, it might list a store beside the days
            return
        files = {
            address.removeprefix(f"{root}/"): _described(scheme + address, info)
            for address, info in fs.find(parent, prefix=prefix, detail=True).items()
        }
        # Of the folders above the prefix, only some entries are known.
        listed_ahead.update(each for each in by_folder(files).items() if each[0].startswith(shared))

    def list_folder(folder: str) -> Entries:
        if folder in listed_ahead:
            return listed_ahead[folder]
        path = f"{root}/{folder}"
        try:
            found = fs.ls(path, detail=True)
        except (FileNotFoundError, NotADirectoryError):
            return {}
        entries: Entries = {}
        for info in found:
            # Buckets may list a folder's own placeholder, or a file of the folder's name.
            if name := info["name"][len(path) :].strip("/"):
                if info.get("islink"):
                    dangling = info | {"type": "file", "size": None}
                    info = _details(path + name, credentials) or dangling
                is_folder = info["type"] == "directory"
                entries[name] = None if is_folder else _described(scheme + path + name, info)
        return entries

    info = _details(scheme + root, credentials)
    if info is None:
        raise CriteoError(
            f"{scheme}{root} does not exist. --source takes a folder or file, a gs:// or s3:// "
            "prefix, a URL with {day}, 'terabyte' or 'generated'."
        )
    if info["type"] == "other":
        raise CriteoError(f"{source} is a pipe or a device. Save its rows to a file first.")
    if info["type"] == "file" and not (scheme and info["size"] == 0 and list_folder("")):
        return _described(scheme + root, info)
    return find_days(
        list_folder,
        first_date,
        lambda file: _lacks_labels(file, schema, credentials),
        takes_any_names=not schema.is_criteo,
        only=only,
        list_ahead=list_ahead,
    )


def describe(address: str, credentials: Credentials = None) -> SourceFile | None:
    """The file as it is now, or None if it is gone."""
    info = _details(address, credentials)
    return _described(address, info) if info else None


def check_unchanged(file: SourceFile, credentials: Credentials) -> None:
    now = describe(file.address, credentials)
    if now is None:
        raise CriteoError(f"{file.address} is gone. Put it back and run again.")
    if now.version != file.version:
        raise changed(file)


def prepare_to_read(file: SourceFile, credentials: Credentials) -> None:
    """Waits out the tick of a file's last change, so that any later one gives a new version."""
    if "://" not in file.address:
        with suppress(FileNotFoundError, NotADirectoryError):
            changed_at = Path(file.address).stat().st_ctime
            tick = COARSE_TICK_SECONDS if changed_at.is_integer() else FINE_TICK_SECONDS
            if 0 <= (age := time.time() - changed_at) < tick:
                time.sleep(tick - age)
    check_unchanged(file, credentials)


def read(file: SourceFile, credentials: Credentials) -> Generator[bytes, None, None]:
    """The file's bytes. The cloud libraries repeat a request that fails."""
    prepare_to_read(file, credentials)
    fs, path = filesystem(file.address, credentials)
    crc32c = fs.info(path).get("crc32c")

    def chunks() -> Generator[bytes, None, None]:
        offset, length = 0, FIRST_READ
        while offset < (file.size or 0):
            with buckets.explained(file.address):
                chunk = buckets.get(fs, path, offset, min(offset + length, file.size or 0))
            check_unchanged(file, credentials)
            if not chunk:
                break
            yield chunk
            offset, length = offset + len(chunk), min(2 * length, LARGEST_READ)

    yield from verified(chunks(), file, Checksum.from_base64("crc32c", crc32c) if crc32c else None)


def _details(address: str, credentials: Credentials) -> dict[str, Any] | None:
    fs, path = filesystem(address, credentials)
    try:
        with buckets.explained(address):
            return fs.info(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _described(address: str, info: dict[str, Any]) -> SourceFile:
    stamp = info.get("generation") or info.get("ETag") or info["mtime"]
    version = f"{address} {info['size']} {stamp}"
    if "://" not in address:
        version += _change_stamp(address)
    return SourceFile(address=address, size=info["size"], version=version)


def _change_stamp(path: str) -> str:
    """`cp -p`, rsync and tar set the modification time, but nothing can set the change time."""
    try:
        status = Path(path).stat()
    except OSError:  # a link to nothing
        return ""
    is_as_written = status.st_ctime_ns == status.st_mtime_ns
    return "" if is_as_written else f" {status.st_ctime_ns} {status.st_ino}"


def _lacks_labels(file: SourceFile, schema: Schema, credentials: Credentials) -> bool:
    from criteo_airflow.readers.rows import lacks_labels  # loads NumPy

    return lacks_labels(file.address, schema, credentials)
