"""The store: a folder or a bucket prefix whose files appear whole or not at all."""

import errno
import functools
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, Self, cast

import fsspec
from fsspec import AbstractFileSystem

from criteo_airflow.errors import CriteoError
from criteo_airflow.settings.data import Credentials, StoreSettings
from criteo_airflow.storage import answers, buckets, disks, uploads
from criteo_airflow.storage.answers import Method, remembered
from criteo_airflow.storage.in_flight import Item, Result, in_order
from criteo_airflow.storage.reading import BucketFile, will_read

THREADS = 16
_CANNOT_WRITE = (
    errno.EACCES,
    errno.EPERM,
    errno.EROFS,
    errno.EEXIST,
    errno.ENOTDIR,
    errno.ENAMETOOLONG,
    errno.ELOOP,
)


def filesystem(url: str, credentials: Credentials = None) -> tuple[AbstractFileSystem, str]:
    """The file system of a local path or a bucket address, and the path within it."""
    scheme, has_scheme, _ = url.partition("://")
    if not has_scheme or scheme == "file":
        path = Path(url.removeprefix("file://")).expanduser().resolve()
        return fsspec.filesystem("file"), str(path)
    if scheme not in ("gs", "s3"):
        raise CriteoError(f"{scheme}:// is not supported here. Use a folder, gs:// or s3://.")
    with buckets.explained(url):
        return buckets.connect(scheme, credentials), url.partition("://")[2].rstrip("/")


def open_file(
    address: str, credentials: Credentials = None, size: int | None = None, *, in_full: bool = False
) -> BinaryIO:
    """The one way to read a file. A known `size` spares a request.

    `in_full` says that its reader will not stop early, so that a bucket can be asked far ahead.
    """
    return _open(*filesystem(address, credentials), address, size, in_full)


def _open(
    fs: AbstractFileSystem, path: str, address: str, size: int | None, in_full: bool
) -> BinaryIO:
    if "file" in fs.protocol:
        return Path(path).open("rb")
    if size is None:
        with buckets.explained(address):
            if (info := fs.info(path))["type"] != "file":
                raise FileNotFoundError(address)
        size = info["size"]
    return cast(BinaryIO, BucketFile(fs, path, address, size, in_full))


def _explained(method: Method) -> Method:
    @functools.wraps(method)
    def call(store: "Store", *args: Any, **options: Any) -> Any:
        with buckets.explained(store.url):
            try:
                return method(store, *args, **options)
            except OSError as error:
                if store.is_local and not isinstance(error, FileNotFoundError):
                    disks.require_folder(store.url)
                raise

    return cast(Method, call)


class Store:
    """Paths given to a store are relative to its root, so that a store can be moved."""

    def __init__(self, url: str, credentials: Credentials = None) -> None:
        self.credentials = credentials  # also for a source in a bucket, if the store is a folder
        self.fs, self._root = filesystem(url, credentials)
        self.is_local = "file" in self.fs.protocol
        self.url = self._root if self.is_local else url.rstrip("/")

    @classmethod
    def of(cls, settings: StoreSettings) -> Self:
        return cls(settings.store, settings.credentials)

    def __reduce__(self) -> tuple[type["Store"], tuple[str]]:
        # Workers connect with their own credentials.
        return Store, (self.url,)

    def address(self, path: str) -> str:
        """What other programs call this path."""
        return f"{self.url}/{path}"

    def _full(self, path: str) -> str:
        return f"{self._root}/{path}"

    def ahead(
        self,
        read: Callable[[Item], Result],
        items: Iterable[Item],
        size: Callable[[Item], int] | None = None,
    ) -> Iterator[Result]:
        """`read(item)` for each item in order, such as many ranged reads.

        In a bucket, the next calls are in flight while the caller works. `size` gives the bytes
        that a call holds, which bounds their number. In a folder, each is made when it is due.
        """
        return map(read, items) if self.is_local else in_order(read, items, size, 2)

    def map(
        self,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        size: Callable[[Item], int] | None = None,
        threads: int = 1,
    ) -> list[Result]:
        """Makes `threads` calls at once, and in a bucket as many more as `ahead` would."""
        if not self.is_local:
            return list(in_order(function, items, size, threads))
        if threads == 1:
            return list(map(function, items))
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(function, items))

    def prefetch(self, *calls: Callable[[], object]) -> None:
        """Within `asking_once`, asks a bucket side by side what later calls would ask in turn."""

        def ask(call: Callable[[], object]) -> None:
            with suppress(CriteoError, OSError):  # the later call raises it
                call()

        if not self.is_local:
            self.map(ask, calls)

    @contextmanager
    def create(self, path: str, *, sync: bool = True, wait: bool = True) -> Iterator[BinaryIO]:
        """A new file, which takes its name only if the block ends without an error.

        Without `wait`, its upload may go on within `uploads.in_background`.
        """
        full = self._full(path)
        with (
            self.writing(),
            disks.create(full, sync)
            if self.is_local
            else uploads.create(self.fs, full, self.writing, wait) as file,
        ):
            yield file

    def write(self, path: str, content: bytes, *, sync: bool = True) -> None:
        if self.is_local:
            with self.create(path, sync=sync) as file:
                file.write(content)
        else:
            with self.writing():
                buckets.put(self.fs, self._full(path), content)

    def sync(self, paths: Iterable[str]) -> None:
        """Returns once these files would outlast a power cut, as a bucket's always do."""
        if self.is_local and (files := [Path(self._full(path)) for path in paths]):
            with self.writing():
                self.map(disks.sync, {*files, *(file.parent for file in files)}, threads=THREADS)

    def rename(self, path: str, new: str) -> None:
        with self.writing():
            if self.is_local:
                Path(self._full(path)).replace(self._full(new))
            else:
                self.fs.cp_file(self._full(path), self._full(new))
                self.fs.rm_file(self._full(path))

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Explains why a change to the store failed."""
        try:
            with buckets.explained(self.url):
                yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise CriteoError(
                    f"The disk of {self.url} is full. Free some space and run the same command "
                    "again: finished work is kept."
                ) from error
            if self.is_local and error.errno in _CANNOT_WRITE:
                raise CriteoError(
                    f"Cannot write to the store {self.url} ({error.strerror}). Check --store and "
                    "its permissions."
                ) from None
            bucket = self._root.partition("/")[0]
            if isinstance(error, FileNotFoundError) and bucket and not self.fs.exists(bucket):
                raise CriteoError(
                    f"The bucket of {self.url} does not exist. Create it, or correct --store."
                ) from None
            raise
        finally:
            answers.forget()

    @_explained
    def open(self, path: str, size: int | None = None, *, in_full: bool = True) -> BinaryIO:
        """Like `open_file`. With `in_full`, the file is read from its start to its end."""
        file = _open(self.fs, self._full(path), self.address(path), size, in_full)
        will_read(file)
        return file

    @remembered
    @_explained
    def read(self, path: str) -> bytes:
        return self.fs.cat_file(self._full(path))

    @_explained
    def read_into(self, path: str, offset: int, *targets: memoryview) -> int:
        """Fills the targets in turn from `offset` on, by one request. Returns the bytes found."""
        if self.is_local:
            with Path(self._full(path)).open("rb") as file:
                file.seek(offset)
                return sum(map(file.readinto, targets))
        stop = offset + sum(map(len, targets))
        content = rest = memoryview(buckets.get(self.fs, self._full(path), offset, stop))
        for target in targets:
            part, rest = rest[: len(target)], rest[len(target) :]
            target[: len(part)] = part
        return len(content)

    @remembered
    @_explained
    def exists(self, path: str) -> bool:
        return self.fs.exists(self._full(path))

    @remembered
    @_explained
    def children(self, folder: str) -> list[str]:
        """The names directly in a folder."""
        try:
            paths = self.fs.ls(self._full(folder), detail=False)
        except FileNotFoundError:
            return []
        return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)

    @remembered
    @_explained
    def listing(self, folder: str) -> dict[str, dict[str, Any]]:
        """fsspec's details of every file below a folder, by path."""
        found = self.fs.find(self._full(folder), detail=True)
        return {path.removeprefix(f"{self._root}/"): info for path, info in found.items()}

    def sizes(self, folder: str) -> dict[str, int]:
        return {path: info["size"] for path, info in self.listing(folder).items()}

    def remove(self, *paths: str) -> None:
        """Removes files or folders, if they are there."""
        with self.writing():
            self.map(self._remove, chain.from_iterable(self.map(self._to_remove, paths)))

    def remove_files(self, *paths: str) -> None:
        """Like `remove`, without the requests that look for folders."""
        with self.writing():
            self.map(self._remove, map(self._full, paths))

    def _to_remove(self, path: str) -> list[str]:
        # Not `rm`, which in a bucket would take brackets in the store's name for a pattern.
        with suppress(FileNotFoundError):
            return [self._full(path)] if self.is_local else self.fs.find(self._full(path))
        return []

    def _remove(self, full: str) -> None:
        with suppress(FileNotFoundError):
            if self.is_local:
                self.fs.rm(full, recursive=True)
            else:
                self.fs.rm_file(full)


def version_of(info: dict[str, Any]) -> str:
    """Changes whenever the store changes a file of a listing. On a disk, it gets a new inode."""
    in_bucket = info.get("ETag") or info.get("md5Hash") or info.get("generation")
    return str(in_bucket or f"{info['mtime']} {info['ino']} {info['size']}")


def age_of(info: dict[str, Any]) -> float:
    """The seconds since a file of a listing was written."""
    written = info.get("mtime") or info["LastModified"]
    return time.time() - (written.timestamp() if isinstance(written, datetime) else written)
