"""How many rows and bytes a plan will have, from the sizes of its source files."""

import math

from criteo_airflow.formats.catalog import FORMATS
from criteo_airflow.manifests.dataset import SplitName
from criteo_airflow.manifests.history import History
from criteo_airflow.manifests.plan import Day, Plan, SourceFile
from criteo_airflow.schema import CARDINALITIES, FIRST_HASH
from criteo_airflow.settings.data import Format
from criteo_airflow.sources import generated
from criteo_airflow.stages.shuffle.geometry import Packing, ranges_of

# Typical of Terabyte rows.
SOURCE_BYTES_PER_ROW = {".gz": 78, ".zst": 70, ".bz2": 55, ".xz": 50, ".parquet": 63}
PLAIN_BYTES_PER_ROW = 250
PARSED_BYTES_PER_ROW = 90
COUNT_BYTES = 12  # a token and how often it occurs
TOKEN_BYTES = 9  # a line of a vocabulary file
CLICK_RATE = 0.034
DENSE_BITS = 20  # few dense values are larger
HISTORY_BITS = 32
# Among n of its rows, the most varied feature has about n ** 0.88 hashes.
HASH_GROWTH = 0.88


def _suffix(file: SourceFile) -> str:
    return "." + file.name.rpartition(".")[2].lower()


def is_compressed_text(file: SourceFile) -> bool:
    return _suffix(file) in SOURCE_BYTES_PER_ROW.keys() - {".parquet"}


class Profile:
    """What rows are like. These are Criteo's; a custom schema's are measured on a sample."""

    parsed_bytes_per_row: float = PARSED_BYTES_PER_ROW
    click_rate = CLICK_RATE

    def bytes_per_row(self, file: SourceFile) -> float:
        return SOURCE_BYTES_PER_ROW.get(_suffix(file), PLAIN_BYTES_PER_ROW)

    def output_bytes_per_row(self, name: Format) -> float:
        return FORMATS[name].bytes_per_row

    def dense_bits(self) -> list[int]:
        return [DENSE_BITS] * (FIRST_HASH - 1)

    def text_bytes(self, feature: int) -> float:
        """Of one of a categorical feature's values."""
        return TOKEN_BYTES

    def distinct(self, rows: int, modulus: int) -> list[int]:
        """Per categorical feature, how many different values so many rows have."""
        return estimate_tokens(rows, modulus)

    def ids(self, rows: int, modulus: int) -> list[int]:
        return self.distinct(rows, modulus)

    def vocabulary_bytes(self, ids: list[int], counted_days: list[int], modulus: int) -> int:
        """Its files, and the counts of days with so many rows."""
        counts = sum(sum(self.distinct(rows, modulus)) for rows in counted_days)
        return COUNT_BYTES * counts + TOKEN_BYTES * sum(ids)

    def rows_of(self, file: SourceFile) -> int:
        """0 if the source does not tell the file's size."""
        if file.address.startswith(generated.SCHEME):
            return generated.ROWS_PER_DAY
        return int((file.size or 0) // self.bytes_per_row(file))

    def estimate_rows(self, day: Day) -> int:
        rows = sum(map(self.rows_of, day.files)) // day.parts
        if not rows and day.files[0].size is None:
            return day.max_rows or 0
        return min(rows, day.max_rows or rows)

    def day_rows(self, day: Day) -> int:
        return max(self.estimate_rows(day), 1)

    def sizes_read(self, day: Day) -> list[int]:
        """The bytes that are read of each file that the day's rows come from."""
        sizes, wanted = [], day.max_parsed_rows or math.inf
        for file in day.files:
            if wanted > 0:
                rows = self.rows_of(file) or self.day_rows(day)
                is_whole = file.size and (rows <= wanted or _suffix(file) == ".parquet")
                sizes.append(
                    file.size if is_whole else min(rows, wanted) * self.bytes_per_row(file)
                )
                wanted -= rows
        return [int(size or 0) for size in sizes]


def estimate_tokens(rows: int, modulus: int) -> list[int]:
    """Per feature, how many tokens so many rows have. Some hashes share a token."""
    hashes = (min(most, rows**HASH_GROWTH) for most in CARDINALITIES)
    return [math.ceil(-modulus * math.expm1(-each / modulus)) for each in hashes]


def peak_bytes(
    download: int, rebalance: int, vocab: int, apply: int, reshard: int, *, clean: bool
) -> int:
    """The most that the store holds at once, from what each stage stores.

    --clean deletes the downloads after rebalance, and the parsed days after apply.
    """
    if not clean:
        return download + rebalance + vocab + apply + reshard
    return max(download + rebalance, vocab + apply + max(rebalance, reshard))


class Sizes:
    """The bytes that each stage stores. Both `criteo plan` and the check for free space use it."""

    def __init__(self, plan: Plan, profile: Profile) -> None:
        self._plan, self._history, self._profile = plan, plan.exchange.history, profile
        self.history_columns = len(self._history.all_names) if self._history else 0
        counted = sum(map(profile.day_rows, plan.days_of(plan.vocabulary.days)))
        self.tokens = profile.ids(counted, plan.vocabulary.modulus)
        id_bits = (self.tokens[n].bit_length() for n in plan.row_schema.id_features)
        bits = [1, *profile.dense_bits(), *id_bits]
        self.record_bytes = 8 * Packing(bits + [HISTORY_BITS] * self.history_columns).words
        # The rows that each apply task reads, and those that it keeps.
        self.ranges_read = {split: self._ranges_read(split) for split in plan.exchange.splits}
        kept = 1 - (1 - profile.click_rate) * (1 - plan.exchange.keep_negatives)
        self.ranges = dict(self.ranges_read)
        self.ranges["train"] = [math.ceil(rows * kept) for rows in self.ranges_read["train"]]
        self.rows = sum(map(sum, self.ranges.values()))

    def _ranges_read(self, split: SplitName) -> list[int]:
        days = list(map(self._profile.day_rows, self._plan.days_in(split)))
        return [each.rows for each in ranges_of(self._plan.exchange.splits[split], days)] or [1]

    def hashed_ids(self, rows: int, history: History) -> list[int]:
        """Per history feature, how many hashed ids so many rows have at most."""
        distinct = self._profile.distinct(rows, history.modulus)
        first, most = self._plan.row_schema.first_categorical, min(rows, history.modulus)
        return [
            min(math.prod(distinct[n - first] for n in history.columns_of(feature)), most)
            for feature in history.features
        ]

    def parsed(self, days: list[Day]) -> int:
        rows = sum(self._profile.day_rows(day) * day.parts for day in days)
        return int(self._profile.parsed_bytes_per_row * rows)

    def vocabulary(self, counted: list[Day]) -> int:
        rows = list(map(self._profile.day_rows, counted))
        return self._profile.vocabulary_bytes(self.tokens, rows, self._plan.vocabulary.modulus)

    def aggregates(self, days: list[Day]) -> int:
        if (history := self._history) is None:
            return 0
        rows = map(self._profile.day_rows, days)
        return COUNT_BYTES * sum(sum(self.hashed_ids(each, history)) for each in rows)

    def exchange(self) -> int:
        return self.rows * self.record_bytes

    @property
    def output_row_bytes(self) -> float:
        name = self._plan.dataset.format
        history = self.history_columns * FORMATS[name].bytes_per_history_column
        return self._profile.output_bytes_per_row(name) + history

    def dataset(self) -> int:
        return int(self.rows * self.output_row_bytes)
