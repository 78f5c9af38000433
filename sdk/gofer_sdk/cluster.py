"""Jobs on a Ray cluster. Every node needs Gofer installed, but none needs to see the driver's files."""

import contextlib
import functools
import logging
import socket
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlsplit

import ray
from ray.exceptions import RayError, RayTaskError

from gofer_bridge.errors import GoferError
from gofer_sdk.parallel import Pool

_RETRIES = 20  # of a job whose worker or node died
_PATIENCE = 5.0  # s for the head to answer. Ray itself would try for minutes.


@contextlib.contextmanager
def ray_pool(work: Callable[[Any], Any], address: str) -> Iterator[Pool]:
    try:
        if address != "auto":
            head = urlsplit(f"//{address.removeprefix('ray://')}")
            socket.create_connection((head.hostname, head.port or 0), _PATIENCE).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError) as error:
        raise GoferError(f"no Ray cluster answers at {address} ({error}): give the HOST:PORT of its head") from error
    try:
        shared, task = ray.put(work), ray.remote(max_retries=_RETRIES)(_do)
        yield lambda job: task.remote([shared], job).future(), lambda: int(ray.cluster_resources().get("CPU", 1))
    except RayTaskError as error:
        raise error.cause from error
    except RayError as error:
        raise GoferError(f"the cluster failed ({type(error).__name__}): run again to resume") from error
    finally:
        ray.shutdown()


def _do(shared: list[Any], job: Any) -> Any:
    """In a list, the reference arrives as it is. Otherwise Ray would unpack the work anew for each job."""
    return _fetched(shared[0])(job)


@functools.lru_cache(maxsize=1)
def _fetched(reference: Any) -> Any:
    return ray.get(reference)
