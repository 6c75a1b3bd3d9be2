"""Python imports this as it starts, in the watched program and in each of its children: its folder is on PYTHONPATH.

It may be another Python than kerncheck's, so this file uses nothing new.
"""

import importlib.machinery
import importlib.util
import os
import sys


def _run_the_hidden_one() -> None:
    """The `sitecustomize` that Python would have imported in place of this."""
    here = os.path.dirname(__file__)  # noqa: PTH120
    spec = importlib.machinery.PathFinder.find_spec(__name__, [each for each in sys.path if each != here])
    if spec is not None and spec.loader is not None:
        sys.modules[__name__] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


try:
    _run_the_hidden_one()
finally:
    if os.environ.get("KERNCHECK_WATCH") and os.environ.get("KERNCHECK_WATCH_PREFIX") == sys.prefix:
        importlib.import_module("kerncheck.watching.inside.joining").join()
