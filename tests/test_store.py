import errno
import gc
import pickle
import random
import subprocess
import sys

import pytest

from criteo_airflow.errors import CriteoError
from criteo_airflow.storage import buckets
from criteo_airflow.storage.store import Store
from tests.sources.servers import Fault, Proxy, flipped, replying, serving

PART = 5 << 20  # the smallest that S3 takes
LARGE = random.Random(0).randbytes(2 * PART + 1000)


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(buckets, "PART_SIZE", PART)


@pytest.fixture(params=["local", "gcs", "s3"])
def store(request, tmp_path):
    if request.param == "local":
        return Store(str(tmp_path / "store"))
    return Store(request.getfixturevalue(f"{request.param}_bucket") + "/some/prefix/")


@pytest.fixture
def proxy(gcs_server, s3_server, bucket, monkeypatch):
    """Sees all that goes to `bucket`."""
    from s3fs import S3FileSystem

    with serving(Proxy(gcs_server if bucket.startswith("gs") else s3_server)) as site:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", site.url)
        monkeypatch.setenv("AWS_ENDPOINT_URL", site.url)
        S3FileSystem.clear_instance_cache()
        yield site
        S3FileSystem.clear_instance_cache()


def write_in_pieces(store, path, content):
    with store.create(path) as file:
        for start in range(0, len(content), 1 << 20):
            file.write(memoryview(content)[start : start + (1 << 20)])


def is_part(seen):
    return len(seen.body) >= PART


def garbling(seen, answer):
    seen.body = flipped(seen.body)
    return answer(seen)


def test_files_are_written_read_listed_and_removed(store):
    store.write("a/one", b"0123456789")
    store.write("a/deep/empty", b"")
    write_in_pieces(store, "a/deep/none", b"")
    write_in_pieces(store, "ab/two", b"2")
    target = memoryview(bytearray(6))

    assert store.read_into("a/one", 6, target) == 4
    assert bytes(target[:4]) == b"6789"
    with store.open("a/one") as file:
        assert file.read() == store.read("a/one") == b"0123456789"
    assert store.children("a") == ["deep", "one"]
    assert store.sizes("a") == {"a/one": 10, "a/deep/empty": 0, "a/deep/none": 0}

    store.remove("a")
    store.remove("a")
    assert (store.children("a"), store.sizes("a"), store.exists("a/one")) == ([], {}, False)
    assert pickle.loads(pickle.dumps(store)).read("ab/two") == b"2"
    with pytest.raises(FileNotFoundError):
        store.read("a/one")


@pytest.mark.parametrize("write", [Store.write, write_in_pieces])
def test_line_breaks_at_a_files_edges_are_kept(store, write):
    for edge in (b"\r", b"\n", b"\r\n", b"\n\r", b"\r\r", b"\r\n--"):
        for content in (edge, edge + b"\xff" + edge):
            write(store, "file", content)
            assert store.read("file") == content


@pytest.mark.parametrize("size", [10, len(LARGE)])
def test_an_interrupted_write_leaves_what_was_there(store, size):
    store.write("old", b"before")
    for path in ("old", "new"):
        with pytest.raises(KeyboardInterrupt), store.create(path) as file:
            file.write(LARGE[:size])
            raise KeyboardInterrupt
    del file
    gc.collect()

    assert store.sizes("") == {"old": 6}


@pytest.mark.slow
def test_a_killed_upload_leaves_no_object(bucket):
    program = f"""
import os
from criteo_airflow.storage.buckets import PART_SIZE
from criteo_airflow.storage.store import Store
with Store({bucket!r}).create("a/file") as file:
    file.write(bytes(PART_SIZE + 1))
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -9
    assert Store(bucket).sizes("a") == {}


@pytest.mark.slow
@pytest.mark.parametrize("status", [429, 503])
def test_only_the_part_that_failed_is_sent_again(bucket, proxy, status):
    second = lambda seen: is_part(seen) and LARGE[PART : PART + 99] in seen.body  # noqa: E731
    proxy.faults.append(Fault(replying(status), when=second))

    write_in_pieces(Store(bucket), "file", LARGE)

    assert [second(seen) for seen in proxy.seen if is_part(seen)] == [False, True, True]
    assert Store(bucket).read("file") == LARGE


@pytest.mark.slow
def test_a_read_that_fails_once_is_repeated(bucket, proxy):
    Store(bucket).write("file", b"content")
    proxy.faults.append(fault := Fault(replying(500), when=lambda seen: seen.method == "GET"))

    assert Store(bucket).read("file") == b"content"
    assert fault.times == 0


@pytest.mark.parametrize("bucket", ["gcs"], indirect=True)
def test_an_upload_that_was_garbled_on_the_way_does_not_stay(bucket, proxy):
    proxy.faults.append(Fault(garbling, when=is_part))

    with pytest.raises(ConnectionError, match="arrived damaged"):
        write_in_pieces(Store(bucket), "file", LARGE)
    assert not Store(bucket).exists("file")


@pytest.mark.parametrize("bucket", ["gcs"], indirect=True)
def test_a_small_file_that_was_garbled_is_sent_again(bucket, proxy):
    proxy.faults.append(fault := Fault(garbling))

    Store(bucket).write("file", LARGE[:5000])

    assert (fault.times, Store(bucket).read("file")) == (0, LARGE[:5000])


@pytest.mark.parametrize("bucket", ["s3"], indirect=True)
def test_s3_is_given_a_checksum_with_every_part(bucket, proxy):
    """moto does not compare it, but S3 does."""
    write_in_pieces(Store(bucket), "large", LARGE)
    Store(bucket).write("small", b"content")

    puts = [seen for seen in proxy.seen if seen.method == "PUT"]
    assert len(puts) == 4
    assert all("x-amz-checksum-crc32" in map(str.lower, seen.headers) for seen in puts)


def test_a_refused_login_is_one_plain_message(bucket, proxy):
    denied = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"
    proxy.faults.append(Fault(replying(403, denied), times=99))

    with pytest.raises(CriteoError, match=f"No access to {bucket}"):
        Store(bucket).write("file", b"content")
    with pytest.raises(CriteoError, match=f"No access to {bucket}"):
        Store(bucket).read("file")


def test_a_missing_bucket_is_named(bucket):
    with pytest.raises(CriteoError, match=f"bucket of {bucket}x/store does not exist"):
        Store(f"{bucket}x/store").write("file", b"content")


def test_a_full_disk_is_a_clear_error_and_leaves_nothing(tmp_path):
    store = Store(str(tmp_path))

    with pytest.raises(CriteoError, match="is full"), store.create("file") as file:
        file.write(b"some")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert list(tmp_path.iterdir()) == []


def test_other_schemes_are_refused():
    with pytest.raises(CriteoError, match="ftp:// is not supported"):
        Store("ftp://127.0.0.1/store")
