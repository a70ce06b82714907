import random

import pytest

from criteo_airflow.readers.custom.hashing import items_of, short_hashes, texts_of


@pytest.mark.slow
def test_values_of_every_length_get_the_hash_that_tensorflow_gives_them():
    import tensorflow as tf

    draw = random.Random(0)
    values = [
        "".join(draw.choices(letters, k=n)) for n in range(300) for letters in ("ab1", "é語z")
    ]

    expected = tf.fingerprint(values).numpy().view("<u8").ravel()

    assert texts_of(values).hashes.tolist() == expected.tolist()


WHOLE_NUMBERS = ["7", "0", "-12", "007", "1" * 70]
NEARLY = ["7.", "7.00", "7.5", "7.0.0", "v7.0", "v7", ".0", "", "-.0", "-", "7.0\n", " 7.0", " 7"]


def test_a_whole_number_is_the_same_value_as_pandas_writes_it():
    hashes = texts_of(WHOLE_NUMBERS + NEARLY).hashes.tolist()
    assert texts_of(f"{each}.0" for each in WHOLE_NUMBERS).hashes.tolist() == hashes[:5]
    assert len(set(hashes)) == len(hashes)


@pytest.mark.slow
def test_the_exported_model_takes_the_same_spellings_for_one_value():
    from criteo_airflow.training.transform import fingerprints

    values = [*WHOLE_NUMBERS, *(f"{each}.0" for each in WHOLE_NUMBERS), *NEARLY]
    assert fingerprints(values).numpy().view("<u8").tolist() == texts_of(values).hashes.tolist()


def test_lists_are_cut_into_their_first_items():
    lists = ["a\x1fbb\x1fc\x1fd", "", "bb", "a\x1f"]
    expected = [["a", "bb", "c"], [""], ["bb"], ["a", ""]]

    items, places = items_of(texts_of(lists), 3)

    for own, wanted in zip(places.T, expected, strict=True):
        assert items.hashes[own[own >= 0]].tolist() == texts_of(wanted).hashes.tolist()
    assert bytes(items.text[: items.offsets[-1]]) == b"abbcbba"


def test_the_empty_value_stands_for_a_missing_hash():
    assert (short_hashes(texts_of(["", "0"]).hashes) == 0).tolist() == [True, False]
