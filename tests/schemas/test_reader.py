import csv
import gzip
import io
import random
from datetime import UTC, date, datetime, timedelta
from functools import partial
from zoneinfo import ZoneInfo

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

from criteo_airflow.errors import BadInput
from criteo_airflow.readers import blocks
from criteo_airflow.readers.arrow_files import small_dictionaries
from criteo_airflow.readers.custom import block, delimited
from criteo_airflow.readers.custom.dictionary import decoded
from criteo_airflow.readers.custom.hashing import texts_of
from criteo_airflow.readers.custom.reader import Reader
from criteo_airflow.settings.schema_file import parse_schema


def schema_of(features, more=""):
    return parse_schema(f"label: y\nfeatures: {{{features}}}\n{more}", "schema")


def read(schema, *files, block_rows=1000, **options):
    """Each column as a list, after checking what every block promises."""
    reader = Reader(schema, block_rows, **options)
    found = {name: [] for name in ("y", "days", "kept", "sizes", *schema.feature_names)}

    def take(parsed):
        for rows in parsed:
            assert 0 < len(rows.labels) <= block_rows
            found["sizes"].append(len(rows.labels))
            found["y"] += rows.labels.tolist()
            found["days"] += [] if rows.days is None else rows.days.tolist()
            found["kept"] += rows.kept.to_pylist() if rows.kept else []
            for feature, values in zip(schema.dense, rows.dense.tolist(), strict=True):
                found[feature.name] += [None if each != each else each for each in values]
            for feature, (values, codes) in zip(schema.categorical, rows.categories, strict=True):
                texts = decoded(values)
                assert len(set(texts)) == len(texts) == len(set(codes.tolist()))
                assert values.hashes.tolist() == texts_of(texts).hashes.tolist()
                found[feature.name] += [texts[code] for code in codes]

    for file in files:
        if isinstance(file, pa.Table):
            take(reader.read(io.BytesIO(saved(file, pyarrow.feather.write_feather)), "f"))
        elif isinstance(file, list):
            take(reader.read_objects(file, "f"))
        else:
            take(reader.read(io.BytesIO(file.encode() if isinstance(file, str) else file), "f"))
    take(reader.rest())
    return found | {"bad": [each.where for each in reader.bad_rows]}


def saved(table, write=pyarrow.parquet.write_table):
    write(table, file := io.BytesIO())
    return file.getvalue()


def json_lines(objects):
    return b"\n".join(map(orjson.dumps, objects))


TWO = schema_of("a: category, b: category")


@pytest.mark.parametrize("seed", range(9))
def test_reads_what_the_csv_module_writes(seed, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 61 + seed)
    monkeypatch.setattr(delimited, "CHUNK_BYTES", 1)
    monkeypatch.setattr(delimited, "CHUNK_BYTES_PER_COLUMN", 100 * seed)
    monkeypatch.setattr(delimited, "LARGE_CHUNK_BYTES", 500)
    monkeypatch.setattr(delimited, "CHUNK_ROWS", 7)
    rng, file = random.Random(seed), io.StringIO()
    pieces = [*'ab ,;\t"\né😀', "\r\n", "x" * 70]
    rows = [
        [rng.randrange(2), *("".join(rng.choices(pieces, k=rng.randrange(5))) for _ in range(3))]
        for _ in range(400)
    ]
    quoting = csv.QUOTE_ALL if seed % 2 else csv.QUOTE_MINIMAL
    writer = csv.writer(file, delimiter=",;\t"[seed % 3], quoting=quoting)
    writer.writerows([["y", "b", "other", "a"], *rows])
    found = read(TWO, file.getvalue(), block_rows=53)
    assert [found[name] for name in "yba"] == [[row[n] for row in rows] for n in (0, 1, 3)]


@pytest.mark.parametrize(
    "text",
    [
        "y,a,b\n1,p,\n0,NA,\n0,q,r",
        "\ufeffy;a;b\r\n\r\n1;p;\r\n0;NA;\r\n;;\r\n0;q;r\r\n\r\n",
        "Clicks, by day\n\nb\ty\ta\n\ttrue\tp\n\tFalse\tNA\nr\t0.0\tq\n",
        "y\ta\tb\n1\tp\n-1\tNA\n-1\tq\tr\n",
        "y,a,b\n1,p,,\n0,NA,,\n0,q,r,\n",
        "y,a,b\n1,p,\n\ufeffy,a,b\n0,NA,\n0,q,r\n",
        gzip.compress(b"y,a,b\n1,p,\n0,NA,\n0,q,r\n", mtime=0),
        '{"y":1,"a":"p"}\n\n{"y":0,"a":"NA","b":null}\n{"y":false,"a":"q","b":"r"}',
    ],
)
def test_files_as_people_save_them(text):
    found = read(TWO, text)
    assert (found["y"], found["a"], found["b"]) == ([1, 0, 0], ["p", "NA", "q"], ["", "", "r"])


def test_columns_name_a_file_without_a_header():
    schema = schema_of("a: category", "columns: [a, x, y]")
    assert read(schema, "p;1;0\nq;2;1\n", "y,a\n1,r\n")["a"] == ["p", "q", "r"]


def test_every_kind_of_file_gives_the_same_values():
    schema = schema_of("u: category, f: category, s: category, n: number, l: list, k: list")
    table = pa.table(
        {
            "y": [True, False, False],
            "u": pa.array([2**64 - 1, None, 7], pa.uint64()),
            "f": [-3.0, None, 0.1],
            "s": pa.array(["é", None, " null"]).dictionary_encode(),
            "n": [-1.5, None, 1e20],
            "l": [["a", "b"], None, ["c"]],
            "k": [[1, 2**60], [], [3]],
        }
    )
    expected = read(
        schema,
        f"y,u,f,s,n,l,k\n1,{2**64 - 1},-3,é,-1.5,a|b,1|{2**60}\n0,,,,NA,,\n0,7,0.1, null,1e20,c,3",
    )
    assert expected["l"] == ["a\x1fb", "", "c"]
    objects = table.to_pylist()
    feather = saved(table, pyarrow.feather.write_feather)
    for file in (table, objects, saved(table), feather, json_lines(objects)):
        assert read(schema, file) == expected
        assert read(schema, file, block_rows=2)["k"] == expected["k"]


@pytest.mark.parametrize("kind", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_integers_have_the_text_that_python_gives_them(kind):
    limits = np.iinfo(kind)
    edges = [sign * 10**power + step for sign in (1, -1) for power in range(20) for step in (-1, 0)]
    values = [limits.min, limits.max, *(n for n in edges if limits.min <= n <= limits.max)]
    column = pa.array([None, *values], kind)
    table = pa.table({"y": [0] * len(column), "a": column})
    assert read(schema_of("a: category"), table, block_rows=7)["a"] == ["", *map(str, values)]


def test_a_parquet_dictionary_gives_the_rows_of_plain_text():
    rng = random.Random(0)
    values = [rng.choice([b"p", b"", None, b"7", b"7.0", "é".encode()]) for _ in range(40_000)]
    values[20_000] = b"\xff"
    table = pa.table(
        {"y": rng.choices([0, 1], k=len(values)), "a": pa.array(values).view("string")}
    )
    coded, plain = (
        saved(table, partial(pyarrow.parquet.write_table, use_dictionary=each, row_group_size=9000))
        for each in (True, False)
    )
    assert small_dictionaries(pyarrow.parquet.read_metadata(io.BytesIO(coded))) == ["a"]
    found = read(schema_of("a: category"), coded, max_bad_rows=1)
    assert found == read(schema_of("a: category"), plain, max_bad_rows=1)
    assert found["bad"] == ["f row 20001"] and len(found["a"]) == 39_999


def test_only_the_used_values_of_a_dictionary_count():
    values = pa.array([1e30, 2.0, 2.5])
    column = pa.DictionaryArray.from_arrays(pa.array([2, None, 1, 2], "int8"), values)
    table = pa.table({"y": [0, 1, 0, 1], "a": column})
    assert read(schema_of("a: category"), table)["a"] == ["2.5", "", "2", "2.5"]
    column = pa.DictionaryArray.from_arrays([2, 1, 0, 2], values)
    with pytest.raises(BadInput, match=r"row 3.*lost digits"):
        read(schema_of("a: category"), table.set_column(1, "a", column))


def test_an_index_outside_a_parquet_dictionary_is_refused():
    table = pa.table({"y": [0] * 3000, "a": ["p"] * 1000 + ["q"] * 1000 + ["r"] * 1000})
    file = saved(table, partial(pyarrow.parquet.write_table, compression="none"))
    run_of_1000 = b"\xd0\x0f"
    assert file.count(run_of_1000 + b"\x02") == 1
    with pytest.raises(BadInput, match="corrupt Parquet"):
        read(schema_of("a: category"), file.replace(run_of_1000 + b"\x02", run_of_1000 + b"\x03"))


def test_numbers_agree_with_python():
    rng = random.Random(0)
    numbers = [rng.uniform(-1, 1) * 10 ** rng.randint(-44, 37) for _ in range(2000)]
    cells = [rng.choice(["{!r}", "{:.3f}", "{:E}", " {:+.25f} "]).format(x) for x in numbers]
    cells += [".5", "5.", "1e-999", "0e999"]
    found = read(schema_of("a: number"), "y,a\n" + "".join(f"0,{cell}\n" for cell in cells))
    assert found["a"] == np.array(list(map(float, cells)), np.float32).tolist()


def test_hashes_counts_and_long_separators():
    schema = schema_of("h: hash, c: count, l: {type: list, separator: '::'}")
    found = read(schema, "y,h,c,l\n0,AB,-2,a::b:c\n0,000000ab,3.0,::\n0,null,NA,\n0,00000000,,a:")
    assert found["h"] == ["000000ab", "000000ab", "", "00000000"]
    assert found["c"] == [-2, 3, None, None]
    assert found["l"] == ["a\x1fb:c", "\x1f", "", "a:"]


@pytest.mark.parametrize(
    ("kind", "cell", "cause"),
    [
        ("number", b"1,5", "not a number"),
        ("number", b"1e", "not a number"),
        ("number", b"-inf", "infinite"),
        ("number", b"4e38", "overflows"),
        ("count", b"1.5", "not a whole number"),
        ("hash", b"xyz", "not a hexadecimal"),
        ("category", b"caf\xe9", "not valid UTF-8"),
        ("category", b"\xed\xa0\x80", "not valid UTF-8"),
        ("list", b"a\x1fb", "control character"),
        pytest.param("list", b"|" * 256, "256 items", id="items"),
        pytest.param("category", b"x" * 65_537, "longer than", id="long"),
        ("category", b'"open', "not closed before the file ends"),
        pytest.param("category", b'"' + b"\n1\tx" * 30_000, "not closed within", id="quote"),
    ],
)
def test_a_wrong_cell_is_refused_with_its_place(kind, cell, cause):
    with pytest.raises(BadInput, match=f"^f line 4: the column 'a' .*{cause}"):
        read(schema_of(f"a: {kind}"), b'y\tx\ta\n1\t"\n"\t1\n0\t\t' + cell + b"\n")


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("y,A,b\n1,p,q", "no column 'a'. Did you mean 'A'"),
        ("1,p,q\n", "no header"),
        ("y,a,b,a\n1,p,q,r", "2 columns are named 'a'"),
        ("y,a,b\n1,p,q\n0,p", "line 3: 2 column"),
        ('y,a,b\n1,"p,q\n0,"r",s', "line 2: a cell has a stray quote"),
        ("y,a,b\n0,p,q\n2,p,q", "line 3: .*not 0 or 1"),
        ("y,a,b\n0,p,q\n-1,p,q", "line 3: .*both -1 and 0"),
        ('{"y":1,"a":1}\n{"y":1,"a":2}', "no column 'b'"),
        ('{"y":1,"a":1,"b":1}\n{"y":', "line 2: the row is not a JSON object"),
        ([{"y": 1, "a": {"k": 1}, "b": 1}], "row 1: .*not a single value"),
        ([{"y": 1, "a": 1e17, "b": 1}], "lost digits"),
        (pa.table({"y": [1, 1], "a": [1.0, 1e17], "b": [1, 2]}), "row 2: .*lost digits"),
        (pa.table({"y": [1], "a": [[1]], "b": [1]}), "not a single value"),
        ('# clicks\n{"y":1,"a":1,"b":1}\n', "JSON Lines below a title"),
        (b"PAR1 and no more", "corrupt Parquet"),
        ("<html>", "error page"),
    ],
)
def test_refusals(file, message):
    with pytest.raises(BadInput, match=message):
        read(TWO, file)


def test_stray_rows_leave_no_trace_but_shared_faults_are_refused():
    lines = [f"{n % 2},a{n},b{n % 3}\n" for n in range(300)]
    clean = "y,a,b\n" + "".join(lines)
    lines[100:100], lines[200:200] = ["7,only,here\n"], ["cut\n"]
    text = "y,a,b\n" + "".join(lines)
    found = read(TWO, text, max_bad_rows=2, block_rows=64)
    assert found == read(TWO, clean, block_rows=64) | {"bad": ["f line 102", "f line 202"]}
    with pytest.raises(BadInput, match="more bad rows than --max-bad-rows 1"):
        read(TWO, text, max_bad_rows=1)
    with pytest.raises(BadInput, match="would bias the data"):
        read(TWO, clean.replace("\n1,", "\nclick,"), max_bad_rows=1000)


def test_blocks_span_files_and_end_at_their_limits(monkeypatch):
    text = "y,a,b\n" + "1,p,q\n" * 5
    assert read(TWO, text, text, text, block_rows=4, max_rows=9)["sizes"] == [4, 4, 1]
    monkeypatch.setattr(block, "MAX_TEXT_BYTES", 1)
    assert read(TWO, text, text)["sizes"] == [5, 5]


def test_scoring_keeps_every_row_and_the_columns_asked_for():
    schema = schema_of("a: category", "time: t")
    table = pa.table({"a": ["r"], "id": [9]})
    found = read(schema, "id,a\n007,p\n,\n", saved(table), needs_label=False, keep=["id"])
    assert (found["a"], found["days"]) == (["p", "", "r"], [])
    assert found["kept"] == [{"id": "007"}, {"id": ""}, {"id": 9}]
    with pytest.raises(BadInput, match="line 3"):
        read(schema, "id,a\n1,p\n1,p,q\n", needs_label=False, max_bad_rows=5)


def times_of(file, options=""):
    schema = schema_of("h: hour_of_day, d: day_of_week", f"time: {{column: t, {options}}}")
    found = read(schema, file)
    return list(zip(found["days"], found["h"], found["d"], strict=True))


@pytest.mark.parametrize("zone", ["UTC", "America/St_Johns"])
def test_times_agree_with_python(zone):
    rng, start = random.Random(0), datetime(2024, 3, 10, tzinfo=UTC)
    times = [start + timedelta(seconds=rng.randint(-(10**9), 10**8)) for _ in range(200)]
    times += [start + timedelta(minutes=10 * n) for n in range(144)]  # as the clocks change
    local = [each.astimezone(ZoneInfo(zone)) for each in times]
    expected = [((x.date() - date(1970, 1, 1)).days, str(x.hour), str(x.weekday())) for x in local]

    def check(cells, form=""):
        text = "y\tt\n" + "".join(f"1\t{cell}\n" for cell in cells)
        assert times_of(text, f"zone: {zone}, {form}") == expected

    check(each.astimezone(ZoneInfo("Asia/Kolkata")).isoformat() for each in times)
    check(f"{each:%Y-%m-%d %H:%M:%S.%f}Z" for each in times)
    check(f"{each:%Y-%m-%d %H:%M:%S} UTC" for each in times)
    check(f"{each:%Y-%m-%dT%H:%M}" for each in local)
    for digits in ("", ".5", "999", "000000", "999999999"):
        check(f"{each.timestamp():.0f}{digits}" for each in times)
    for form in ("%y%m%d%H", "%d/%b/%Y %I:%M %p", "%d.%m.%Y %H:%M:%S.%f%z"):
        check((each.strftime(form) for each in local), f"format: '{form}'")
    for column in (times, [each.replace(tzinfo=None) for each in local]):
        assert times_of(pa.table({"y": [1] * len(times), "t": column}), f"zone: {zone}") == expected


def test_dates():
    table = pa.table({"y": [1], "t": [date(1970, 1, 5)]})
    assert times_of(table) == times_of("y,t\n1,1970-01-05") == [(4, "0", "0")]
    assert times_of("y,t\n1,345600", "format: '%s'") == [(4, "0", "0")]


@pytest.mark.parametrize(
    "cell", ["14102100", "20240301", "2024030112", "20240301120000", "2023-02-29", "3/1/2024", ""]
)
def test_unclear_times_ask_for_a_format(cell):
    with pytest.raises(BadInput, match=r"line 2: the column 't'.*`format`"):
        times_of(f"y,t\n1,{cell}\n")
