"""What `/metrics` reports, in Prometheus's format. The library adds the process's memory and CPU time."""

from prometheus_client import Counter, Gauge, Histogram

_SECONDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5)
_REQUESTS = Counter("gofer_requests", "Requests, by how they ended", ["outcome"])

SERVED, REFUSED, FAILED = (_REQUESTS.labels(outcome) for outcome in ("served", "refused", "failed"))
_DROPPED = Counter("gofer_dropped_requests", "Of those refused, the ones that found no time", ["cause"])
STALE, QUEUE_FULL = _DROPPED.labels("stale"), _DROPPED.labels("queue_full")
INFERENCE = Histogram("gofer_inference_seconds", "The network alone, for one batch", buckets=_SECONDS)
WAIT = Histogram("gofer_wait_seconds", "A request's time in the queue", buckets=_SECONDS)
BATCH = Histogram("gofer_batch_size", "Requests in one batch", buckets=(1, 2, 4, 8, 16, 32))
CONNECTIONS = Gauge("gofer_connections", "Open connections")
