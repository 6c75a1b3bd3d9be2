"""What the fork server imports, so that no worker has to. Nothing here may start CUDA or a thread pool."""

import atexit
import contextlib
import gc
import importlib.util
import os

gc.disable()  # imports leave little garbage to collect
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # asking for a GPU must not start the driver; workers reset this
importlib.import_module("kerncheck.workers.serve")
# It imports Triton, and the CPU back end must turn Triton's interpreter off before that.
if not os.environ.get("KERNCHECK_FEW_WORKERS") and "TRITON_INTERPRET" not in os.environ:
    importlib.import_module("torch._dynamo")  # slow, and many references and targets would each import it
if importlib.import_module("torch").version.cuda is not None and importlib.util.find_spec("cupy"):
    importlib.import_module("kerncheck.backends.cuda.backend")
if os.environ.get("KERNCHECK_OPINFO") and "TRITON_INTERPRET" not in os.environ:
    with contextlib.suppress(Exception):  # the worker that needs it will say why
        importlib.import_module("kerncheck.opinfo.database").operators()
gc.freeze()  # or each worker's first collection would copy every page
gc.enable()
# What is frozen is never freed, and as Python shuts down nanobind would list all of Triton's objects as leaked.
atexit.register(lambda server: os.getpid() == server and os._exit(0), os.getpid())
