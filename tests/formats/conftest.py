from tests.preprocessing.conftest import command, days, preprocess, source, store  # noqa: F401
