"""Runs jobs on a Ray cluster. Each is a Ray task that supervises workers of its own, as a local job does."""

import logging
import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, cast

import psutil

from kerncheck.case.model import Case
from kerncheck.cluster.shipping import Shipment, SourceIndex, pack_result, unpack_result
from kerncheck.cluster.sites import Result, Work, describe
from kerncheck.errors import KerncheckError, SetupError
from kerncheck.events import Notify, unheard
from kerncheck.workers.settings import Settings
from kerncheck.workers.stopping import cancelled, raise_if_cancelled

_RETRIES = 4  # of a job whose Ray worker or node is lost
_ALIKE = ("kerncheck", "arch", "torch")  # what must be the same on every node


class Cluster:
    def __init__(self, ray: Any) -> None:
        self._ray = ray
        self._task = ray.remote(max_retries=_RETRIES)(_serve)
        resources = ray.cluster_resources()
        self.cores, self.gpus = int(resources.get("CPU", 0)), int(resources.get("GPU", 0))
        self.environment: dict[str, str] = {}  # which every node must have, once it is known
        self._sources = SourceIndex()
        self._shipments: dict[tuple[tuple[Path, ...], Path | None], tuple[Shipment, object]] = {}
        self._lock = threading.Lock()

    def call(self, work: Work[Result], case: Case | None, settings: Settings, notify: Notify) -> Result:
        ray = self._ray
        raise_if_cancelled()
        if not self.cores or (settings.backend == "cuda" and not self.gpus):
            raise SetupError(f"the cluster has no {'GPU' if self.cores else 'CPU'}")
        share = 1 / math.ceil(settings.jobs / self.gpus) if settings.backend == "cuda" else 0
        shipment, stored = self._shipment(case)
        notify("on the cluster", 0, 0, 0)
        task = self._task.options(num_cpus=1, num_gpus=math.floor(share * 1000) / 1000)
        pending = task.remote(stored, shipment.pack((work, settings), case), self.environment)
        while not ray.wait([pending], timeout=0.2)[0]:
            if cancelled.is_set():
                ray.cancel(pending, force=True)
                raise_if_cancelled()
        try:
            result = unpack_result(ray.get(pending))
        except ray.exceptions.RayError as error:
            raise SetupError(f"the cluster could not run this job. Is this kerncheck on every node?\n{error}") from None
        if isinstance(result, KerncheckError):
            raise result
        return cast(Result, result)

    def _shipment(self, case: Case | None) -> tuple[Shipment, object]:
        """Gives the files, and their copy in the cluster's store. The cases of one folder mostly share them."""
        with self._lock:
            key = ((), None) if case is None else (tuple(self._sources.files_of(case)), case.file.resolve().parent)
            if key not in self._shipments:
                shipment = Shipment.of(*key)
                self._shipments[key] = shipment, self._ray.put(shipment)
            return self._shipments[key]


@contextmanager
def connected(address: str) -> Iterator[Cluster]:
    if address.strip() in ("", "local"):  # Ray would start a cluster of its own
        raise SetupError("--ray: give the address of a running cluster. For this machine alone, use --jobs")
    os.environ.setdefault("RAY_NUM_REDIS_GET_RETRIES", "1")  # or it waits a quarter of an hour for a silent address
    if _is_on_loopback_only(address):  # Ray would put this machine's outer address in its place
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    try:
        import ray
    except ImportError:
        raise SetupError("--ray needs Ray. Install kerncheck with its `ray` extra") from None
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR, include_dashboard=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise SetupError(f"--ray: cannot join a cluster at {address}: {error}") from None
    try:
        yield Cluster(ray)
    finally:
        ray.shutdown()


def _is_on_loopback_only(address: str) -> bool:
    """Raises SetupError if the address is a loopback one at which nothing listens."""
    host, _, port = address.rpartition(":")
    if host not in ("127.0.0.1", "localhost") or not port.isdecimal():
        return False
    sockets = [each for each in psutil.net_connections("tcp") if each.status == psutil.CONN_LISTEN]
    bound = [each.laddr.ip for each in sockets if each.laddr and each.laddr.port == int(port)]
    if sockets and not bound:
        raise SetupError(f"--ray: cannot join a cluster at {address}: nothing listens there")
    return bool(bound) and all(ip.endswith("127.0.0.1") for ip in bound)


def _serve(shipment: Shipment, packed: bytes, wanted: dict[str, str]) -> bytes:
    job, mirror = shipment.unpack(packed)
    work, settings = cast(tuple[Work[object], Settings], job)
    try:
        for key in _ALIKE if wanted else ():
            if (own := _environment(settings)[key]) != wanted[key]:
                raise SetupError(f"the cluster's nodes differ: one has {key} {wanted[key]}, and another {own}")
        result = work(settings, unheard)
    except KerncheckError as error:
        result = error
    return pack_result(result, mirror)


_environment = cache(describe)
