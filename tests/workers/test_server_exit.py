import os
import subprocess
import sys
from pathlib import Path

# Like a nanobind extension, this speaks up when Python shuts down in the fork server.
NOISY = """import atexit, sys
if "forkserver" in " ".join(sys.orig_argv):
    print("the server started", flush=True)
    atexit.register(print, "leaked")
"""
CHILD = """import os
from kerncheck.workers.children import reap, start_child, start_fork_server
start_fork_server(few_workers=True)
print("status", reap(start_child(os.getpid, {})))
"""


def test_nothing_speaks_after_the_verdict(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(NOISY)
    variables = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(tmp_path), str(Path(__file__).parents[2] / "harness")])
    }
    done = subprocess.run([sys.executable, "-c", CHILD], env=variables, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["the server started", "status 0"]
