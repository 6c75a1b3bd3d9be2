"""The same seed gives the same results however the work is split: by jobs, devices, shards or Ray."""

import importlib.util
import json
import os
import secrets
import subprocess
import sys
import tempfile
from unittest.mock import Mock

import pytest

from kerncheck.case.loader import load_file
from kerncheck.cluster import shipping
from kerncheck.cluster.ray_site import Cluster, connected
from kerncheck.cluster.sites import Machine
from kerncheck.engine.pool import run_jobs
from kerncheck.events import unheard
from kerncheck.workers.settings import Settings
from tests.conftest import environment

# It shows where it runs, and on the cluster it once kills the Ray worker that supervises it.
OPS = """
import os, pathlib, psutil
from helper import twice

def op(x, n, marks):
    pathlib.Path(marks, "place").write_text(__file__)
    doomed = pathlib.Path(marks, "doom")
    if n > 4 and doomed.exists():
        doomed.unlink()
        next(each for each in psutil.Process().parents() if each.cmdline()[0].startswith("ray::")).kill()
    return twice(x) + (n >= 20)
"""
SIZES = "params: {{n: {{min: 1, max: 300}}{more}}}\ninputs: {{x: {{shape: [n]}}}}\nreference: {{expr: x + x}}\n"
KERNEL = """
#include "twice.cuh"
__global__ void twice(const float* x, float* y, int n) {
  if (threadIdx.x <= n) y[threadIdx.x] = doubled(x[threadIdx.x]);
}
"""


@pytest.fixture
def cases(project):
    project.write("pyproject.toml", "[tool.kerncheck]\narchs = ['sm_90']\nexamples = 12\nbackend = 'cpu'\n")
    project.write("lib/ops.py", OPS)
    project.write("lib/helper.py", "def twice(x):\n    return x + x\n")
    project.write("lib/twice.cu", KERNEL)
    project.write("include/twice.cuh", "__device__ float doubled(float x) { return x + x; }\n")
    python = SIZES.format(more=f', marks: "{project.folder}"') + 'target: {python: "../lib/ops.py:op"}'
    project.write("cases/python.yaml", python)
    cuda = (
        "target: {cuda: ../lib/twice.cu, options: [-I../include], kernel: twice, grid: 1, block: 320, args: [x, y, n]}"
    )
    project.write("cases/cuda.yaml", SIZES.format(more="") + "outputs: {y: {shape: [n]}}\n" + cuda)
    project.write("cases/one/same.yaml", SIZES.format(more="") + "target: {expr: 2 * x}")
    project.write("cases/two/same.yaml", SIZES.format(more="") + "target: {expr: 3 * x}")


def comparable(*runs):
    cases = sorted((case for run in runs for case in run.cases), key=lambda case: case["file"])
    for case in cases:
        for finding in case["findings"]:
            finding["reproducer"] = None
    return [case | {"seconds": 0} for case in cases]


def test_shards_and_jobs_change_nothing(project, cases):
    whole = project.command("run", "--jobs", 1)
    shards = [project.command("run", "--jobs", 2, "--shard", f"{index}/2") for index in (1, 2)]
    assert [len(shard.cases) for shard in shards] == [2, 2] and comparable(*shards) == comparable(whole)
    merged = project.command("report", *(shard.out for shard in shards))
    assert merged.status == 1 and comparable(merged) == comparable(whole)


def test_each_job_takes_the_gpu_with_the_fewest():
    machine, taken = Machine(["3", "5"]), []

    def nested(depth):
        def work(settings, notify):
            taken.append(settings.device)
            return depth and nested(depth - 1)

        return machine.call(work, None, Settings("cuda"), print)

    nested(2), nested(0)
    assert taken == ["3", "5", "3", "3"]


@pytest.mark.gpu
def test_devices_are_used_and_one_that_is_missing_is_named(project, cases):
    assert project.command("run", "cases/one", "--backend", "cuda", "--devices", "0").status == 0
    run = project.command("run", "cases/one", "--backend", "cuda", "--devices", "0,200")
    assert run.status == 2 and "GPU 200" in run.text


def test_a_project_is_read_and_shipped_once_for_all_its_cases(project, cases, monkeypatch):
    loaded = [load_file(project.folder / "cases" / name)[0] for name in ("python.yaml", "cuda.yaml")]
    monkeypatch.setattr(shipping, "_sources_in", walk := Mock(wraps=shipping._sources_in))
    index, ray = shipping.SourceIndex(), Mock(cluster_resources=dict)
    assert len({index.digest(case, {"shard": shard}) for case in loaded for shard in ("1/2", "2/3")}) == 2
    assert walk.call_count == 1
    first, second = map(Cluster(ray)._shipment, loaded)
    assert first is second and ray.put.call_count == 1
    assert {file.name for file in first[0].files} == {"ops.py", "helper.py", "twice.cu", "twice.cuh"}


CLUSTER = """
import sys
from ray._private.node import Node
from ray.cluster_utils import Cluster
assert Node.start_api_server
Node.start_api_server = lambda *_, **__: None  # even with no dashboard and no statistics, it asks which cloud this is
node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 80 * 2**20}
cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
cluster.add_node(**node, num_gpus=1)  # only a resource: no job here opens it
print("address", cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""
OFFLINE = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray then binds to 127.0.0.1, and does not look for its address
}


@pytest.fixture
def cluster(monkeypatch):
    if importlib.util.find_spec("ray") is None:
        pytest.skip("needs Ray")
    with tempfile.TemporaryDirectory(prefix="ray") as folder:
        for name, value in (OFFLINE | {"RAY_TMPDIR": folder, "RAY_AUTH_TOKEN": secrets.token_hex()}).items():
            monkeypatch.setenv(name, value)
        command = [sys.executable, "-c", CLUSTER]
        with subprocess.Popen(command, env=environment(), cwd=folder, stdin=-1, stdout=-1, text=True) as nodes:
            address = next(line.split()[1] for line in nodes.stdout if line.startswith("address"))
            monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")  # kerncheck must see to that itself
            yield address


def granted(settings, notify):
    import ray

    return ray.get_runtime_context().get_assigned_resources()["GPU"], os.environ["CUDA_VISIBLE_DEVICES"]


def test_a_cluster_gives_the_local_results_although_a_worker_is_killed(project, cases, cluster):
    local = project.command("run")
    place, doom = project.folder / "place", project.write("doom", "")
    assert "shipped" not in place.read_text()
    remote = project.command("run", "--ray", cluster)
    assert "shipped" in place.read_text() and not doom.exists(), remote.text
    assert remote.status == 1 and comparable(remote) == comparable(local)
    for case in remote.cases:
        for finding in case["findings"]:
            project.reproduce(remote, finding).finding(finding["kind"])
    fuzzed = project.command("fuzz", "cases/two", "--ray", cluster, "--time", 1)
    assert fuzzed.finding("accuracy")["params"] == {"n": 1}
    assert project.command("audit", "cases/cuda.yaml", "--ray", cluster).case["kernels"]
    with connected(cluster) as site:
        assert site.call(granted, None, Settings("cuda", jobs=4), unheard) == (0.25, "0")


def test_the_cases_that_took_longest_start_first_and_keep_their_place(project, monkeypatch):
    for name in "abc":
        project.write(f"cases/{name}.yaml", SIZES.format(more="") + "target: {expr: 2 * x}")
    options = "run", "--backend", "cpu", "--examples", 3, "--jobs", 2
    file = project.command(*options).out / "results.json"
    stored = json.loads(file.read_text())
    for case, seconds in zip(stored["cases"], (2, 1, 3), strict=True):
        case["seconds"] = seconds
    file.write_text(json.dumps(stored))
    started = []

    def recording(jobs, *others):
        started.extend(name for name, _ in jobs)
        return run_jobs(jobs, *others)

    monkeypatch.setattr("kerncheck.engine.run.run_jobs", recording)
    again = project.command(*options, out=file.parent)
    assert started == ["c", "a", "b"] and [case["name"] for case in again.cases] == ["a", "b", "c"]
