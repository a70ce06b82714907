from criteo_airflow import progress


def test_only_unfinished_work_is_shown_as_a_part_of_the_estimated_total():
    with progress.measure("download", 5, "bytes") as meter:
        progress.advance(3)
        assert str(meter).startswith("download: 3 of 5 bytes in ")
    assert str(meter).startswith("download: 3 bytes in ")
