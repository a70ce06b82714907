"""What the server tells Prometheus. No label takes its values from a request."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector

from criteo_airflow.serving.loaded import LoadedModel, Scores

LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
# They start at 0, as Prometheus sees no increase in the first sample of a series.
ERROR_STATUSES = (400, 406, 408, 413, 415, 500, 503)


class Metrics:
    def __init__(self, in_service: Callable[[], LoadedModel]) -> None:
        prometheus_client.disable_created_metrics()
        self._in_service, self._registry = in_service, CollectorRegistry()
        ProcessCollector(registry=self._registry)
        counter = partial(Counter, namespace="criteo", registry=self._registry)
        gauge = partial(Gauge, namespace="criteo", registry=self._registry)

        self._requests = counter("requests", "Scoring requests.")
        self._errors = counter("errors", "Scoring requests that got no scores.", ["status"])
        for status in ERROR_STATUSES:
            self._errors.labels(status)
        self._latency = Histogram(
            "criteo_request_latency_seconds",
            "From a scoring request's headers to its reply.",
            buckets=LATENCY_BUCKETS,
            registry=self._registry,
        )
        self._rows = counter("rows", "Rows that were scored.")
        self._clicks = counter("predicted_clicks", "The sum of the rows' probabilities.")
        self._unknown = counter("unknown_values", "Rows whose value has no id.", ["feature"])

        self._probability = _Mean(gauge("mean_prediction", "Since the model was loaded."))
        self._unknown_share = _Mean(gauge("unknown_value_share", "Since the model was loaded."))
        self._model = Info("criteo_model", "The model in service.", registry=self._registry)
        self._age = gauge("model_age_seconds", "Since the model in service was trained.")
        self._swaps = counter("model_swaps", "Models that have replaced the one in service.")
        self.load_failures = counter("model_load_failures", "Failed attempts to load a new model.")
        self.line_failures = counter("line_read_failures", "Failed attempts to read the line.")
        self.follow_failing = gauge(
            "follow_failing", "1 while the line cannot be read or its model cannot be loaded."
        )

    def count_request(self, status: int, seconds: float) -> None:
        self._requests.inc()
        self._latency.observe(seconds)
        if status != 200:
            self._errors.labels(status).inc()

    def count_scores(self, scores: Scores) -> None:
        rows, clicks = len(scores.probabilities), float(np.nansum(scores.probabilities, dtype="f8"))
        self._rows.inc(rows)
        self._clicks.inc(clicks)
        self._probability.add(clicks, rows)
        for feature, count in scores.unknown.items():
            self._unknown.labels(feature).inc(count)
        self._unknown_share.add(sum(scores.unknown.values()), rows * len(scores.unknown))

    def count_swap(self) -> None:
        self._swaps.inc()
        self._probability.reset()
        self._unknown_share.reset()

    def text(self) -> bytes:
        model = self._in_service()
        self._model.info({"model_key": model.key, "line": model.chosen.line or ""})
        self._age.set(math.nan if model.age_seconds is None else model.age_seconds)
        return prometheus_client.generate_latest(self._registry)


class _Mean:
    """Shows in a gauge, which is NaN until something has been added."""

    def __init__(self, gauge: Gauge) -> None:
        self.reset()
        gauge.set_function(lambda: self._total / self._count if self._count else math.nan)

    def reset(self) -> None:
        self._total, self._count = 0.0, 0

    def add(self, total: float, count: int) -> None:
        self._total, self._count = self._total + total, self._count + count
