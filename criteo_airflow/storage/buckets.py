"""What differs in Cloud Storage and S3: connecting, single requests, and errors.

gcsfs and s3fs repeat a request after a dropped connection, 429 or 5xx. A large file goes up in
parts, so only the failed part is sent again.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import fsspec
import tenacity
from fsspec import AbstractFileSystem

from criteo_airflow.errors import CriteoError, TransientError
from criteo_airflow.settings.data import Credentials
from criteo_airflow.storage.in_flight import limit_arenas
from criteo_airflow.urls import without_queries

PART_SIZE = 16 << 20  # S3 takes 10,000 parts, so a file may have 167 GB
PUT_ATTEMPTS = 3
CONNECTIONS = 100  # as gcsfs has. botocore would have 10.
_CLIENT_LIBRARIES = ("gcsfs", "botocore", "aiobotocore", "aiohttp", "google.auth", "requests")

# It logs a traceback for each error that it then raises.
logging.getLogger("gcsfs").addHandler(logging.NullHandler())


def connect(scheme: str, credentials: Credentials) -> AbstractFileSystem:
    limit_arenas()
    # Other processes write to a store too, so a remembered listing would be wrong.
    if scheme == "gs":
        # fsspec's default for gs:// is an experimental class, with gRPC calls for zonal buckets.
        from gcsfs.core import GCSFileSystem

        options = {**(credentials or {}), "use_listings_cache": False, "consistency": "md5"}
        return GCSFileSystem(**options)
    try:
        # botocore sends a CRC32 with each part, and S3 refuses a part that differs.
        return fsspec.filesystem(
            "s3",
            use_listings_cache=False,
            max_concurrency=1,  # or s3fs would ask for each file's size before it reads the file
            config_kwargs={"max_pool_connections": CONNECTIONS},
        )
    except ImportError:
        raise CriteoError("s3:// needs s3fs. In a clone, run pip install '.[aws]'.") from None


def get(fs: AbstractFileSystem, path: str, start: int, stop: int) -> bytes:
    """A range of an object, from one request. As on a disk, there is nothing past its end."""
    try:
        content: bytes = fs.cat_file(path, start=start, end=stop)
    except Exception as error:
        # s3fs has no status, but passes on S3's words.
        if getattr(error, "code", 0) == 416 or "range is not satisfiable" in str(error):
            return b""
        raise
    if len(content) > stop - start:
        raise CriteoError(
            f"{fs.unstrip_protocol(path)} cannot be read in parts, as happens to an object with "
            "Content-Encoding: gzip. Upload it again without that."
        )
    return content


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(TransientError),
    stop=tenacity.stop_after_attempt(PUT_ATTEMPTS),
    reraise=True,
)
def put(fs: AbstractFileSystem, path: str, content: bytes) -> None:
    """Writes content as one part, and sends it again if it arrived damaged."""
    # gcsfs's multipart body has a bare LF before its boundary, so a server may take a final CR
    # for the boundary's. Content that fills a chunk goes as a resumable upload, which has none.
    options = {"chunksize": len(content)} if content.endswith(b"\r") else {}
    with removing_damage(fs, path):
        fs.pipe_file(path, content, **options)


@contextmanager
def removing_damage(fs: AbstractFileSystem, path: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if type(error).__name__ != "ChecksumError":
            raise
        # gcsfs compares checksums only after the object has appeared.
        fs.rm_file(path)
        raise TransientError(
            f"gs://{path} arrived damaged and was removed. Run the same command again."
        ) from None


@contextmanager
def explained(url: str) -> Iterator[None]:
    """Gives the cloud libraries' errors one plain message, without an upload's secret address."""
    try:
        yield
    except Exception as error:
        is_clients = type(error).__module__.startswith(_CLIENT_LIBRARIES)
        is_refusal = isinstance(error, PermissionError) or str(error).startswith("Forbidden: ")
        if "://" not in url or not (is_clients or is_refusal):
            raise
        reason = without_queries(" ".join(str(error).split())).rstrip(".") or type(error).__name__
        lacks_login = "Credential" in type(error).__name__ or getattr(error, "code", 0) == 401
        if is_refusal or lacks_login:
            raise CriteoError(
                f"No access to {url}: {reason}. Sign in to the cloud, or grant this account "
                "access to the bucket."
            ) from None
        raise TransientError(
            f"A request to {url} failed: {reason}. Run the same command again: finished work is "
            "kept."
        ) from ConnectionError(reason)  # in place of the library's error, which it has retried
