"""Files with checksums: writing them, checking them, and checked reads of intermediates."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import cycle, pairwise
from typing import Any

import xxhash

from criteo_airflow.errors import Damaged, Discarded
from criteo_airflow.storage.keys import Record
from criteo_airflow.storage.records import REMEDY
from criteo_airflow.storage.store import Store

CHECKED_AT_ONCE = 4  # in a bucket, where a checksum mostly waits


class StoredFile(Record):
    path: str
    size: int
    checksum: str  # XXH3-64
    rows: int = 0


def write_file(
    store: Store, path: str, chunks: Iterable[Any], rows: int = 0, *, wait: bool = True
) -> StoredFile:
    """Writes contiguous buffers one after another, and takes the checksum on the way.

    The file is synced to disk by whatever publishes it. `wait` is as for `Store.create`.
    """
    return write_files(store, [path], chunks, rows, wait=wait)[0]


def write_files(
    store: Store, paths: Sequence[str], chunks: Iterable[Any], rows: int, *, wait: bool
) -> list[StoredFile]:
    """Like `write_file`, where the chunks go to the files in turn."""
    digests = [xxhash.xxh3_64() for _ in paths]
    with ExitStack() as stack:
        files = [stack.enter_context(store.create(path, sync=False, wait=wait)) for path in paths]
        for chunk, file, digest in zip(chunks, cycle(files), cycle(digests)):
            if (view := memoryview(chunk)).nbytes:
                digest.update(content := view.cast("B"))
                file.write(content)
        return [
            StoredFile(path=path, size=file.tell(), checksum=digest.hexdigest(), rows=rows)
            for path, file, digest in zip(paths, files, digests, strict=True)
        ]


def checksum_of(store: Store, path: str, size: int | None = None) -> str:
    digest = xxhash.xxh3_64()
    with store.open(path, size) as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def check_size(store: Store, file: StoredFile, sizes: dict[str, int]) -> None:
    if (size := sizes.get(file.path)) != file.size:
        found = (
            "is missing"
            if size is None
            else f"has a size of {size:,} bytes"
            if size
            else "is empty"
        )
        raise Damaged(
            f"{store.address(file.path)} {found}, but its manifest says {file.size:,} bytes. "
            + REMEDY
        )


def check_file(store: Store, file: StoredFile, sizes: dict[str, int]) -> None:
    check_size(store, file, sizes)
    if checksum_of(store, file.path, file.size) != file.checksum:
        raise Damaged(
            f"{store.address(file.path)} does not have the checksum in its manifest. {REMEDY}"
        )


def check_each(
    store: Store, files: Iterable[StoredFile], sizes: dict[str, int], threads: int = 1
) -> None:
    if damage := damage_in(store, files, sizes, threads):
        raise next(iter(damage.values()))


def damage_in(
    store: Store, files: Iterable[StoredFile], sizes: dict[str, int], threads: int = 1
) -> dict[str, Damaged]:
    """What is wrong, by path."""

    def check(file: StoredFile) -> tuple[str, Damaged | None]:
        try:
            check_file(store, file, sizes)
        except Damaged as error:
            return file.path, error
        return file.path, None

    found = store.map(check, files, size_of, max(threads, 1 if store.is_local else CHECKED_AT_ONCE))
    return {path: error for path, error in found if error}


def size_of(file: StoredFile) -> int:
    return file.size


def all_present(files: Iterable[StoredFile], sizes: dict[str, int]) -> bool:
    return all(sizes.get(file.path) == file.size for file in files)


CHECKSUM_BYTES = 8


def checksummed(*pieces: Any) -> Iterator[Any]:
    """The pieces of a chunk, and then its checksum."""
    digest = xxhash.xxh3_64()
    for piece in pieces:
        digest.update(piece)
        yield piece
    yield digest.digest()


def read_checksummed(store: Store, path: str, offset: int, target: Any) -> None:
    """Fills `target` with a chunk, which its checksum follows in the file."""
    checksum = bytearray(CHECKSUM_BYTES)
    if xxhash.xxh3_64_digest(_fill(store, path, offset, target, checksum)) != checksum:
        raise _discard(store, path)


def read_parts(store: Store, path: str, cuts: Sequence[int]) -> list[Any]:
    """The checksummed chunks between these offsets, as arrays of bytes, from one read."""
    import numpy as np

    content = np.empty(cuts[-1] - cuts[0], np.uint8)
    _fill(store, path, cuts[0], content)
    parts = [content[start - cuts[0] : stop - cuts[0]] for start, stop in pairwise(cuts)]
    for part in parts:
        _check_chunk(store, path, part.data)
    return [part[:-CHECKSUM_BYTES] for part in parts]


def _check_chunk(store: Store, path: str, view: memoryview) -> None:
    if xxhash.xxh3_64_digest(view[:-CHECKSUM_BYTES]) != view[-CHECKSUM_BYTES:]:
        raise _discard(store, path)


def read_whole(store: Store, file: StoredFile, target: Any) -> None:
    if xxhash.xxh3_64_hexdigest(_fill(store, file.path, 0, target)) != file.checksum:
        raise _discard(store, file.path)


def _fill(store: Store, path: str, offset: int, *targets: Any) -> memoryview:
    """Returns the first target's bytes."""
    views = [memoryview(target).cast("B") for target in targets]
    try:
        if store.read_into(path, offset, *views) == sum(map(len, views)):
            return views[0]
    except FileNotFoundError:
        pass
    raise _discard(store, path)


def _discard(store: Store, path: str) -> Discarded:
    store.remove(path)
    return Discarded(
        f"The intermediate file {store.address(path)} is damaged or gone. A new run rebuilds it."
    )


def read_lasting(store: Store, file: StoredFile) -> bytearray:
    """A file of a lasting output. Unlike an intermediate one, it stays if it is damaged."""
    content = bytearray(file.size)
    with suppress(FileNotFoundError):
        if content:
            store.read_into(file.path, 0, memoryview(content))
    if xxhash.xxh3_64_hexdigest(content) != file.checksum:
        raise Damaged(f"{store.address(file.path)} is missing or has changed. {REMEDY}")
    return content
