import os
import subprocess
import sys

from tests.conftest import environment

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
    variables = environment()
    variables["PYTHONPATH"] = f"{tmp_path}{os.pathsep}{variables['PYTHONPATH']}"
    done = subprocess.run([sys.executable, "-c", CHILD], env=variables, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["the server started", "status 0"]
