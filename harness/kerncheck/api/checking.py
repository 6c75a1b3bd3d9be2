"""`kerncheck.check`."""

import re
import shutil
import sys
import tempfile
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Literal, Unpack

from kerncheck.api.drafting import write_case
from kerncheck.api.keys import CaseKeys, Names, Reference, Target
from kerncheck.api.outcomes import CheckFailed, raise_unless_passed
from kerncheck.api.running import options_with, run_case
from kerncheck.case.loader import load_file
from kerncheck.case.model import BadCase
from kerncheck.engine.run import Entry
from kerncheck.errors import CaseError, KerncheckError, display_path
from kerncheck.reporting.folder import ResultsFolder
from kerncheck.results.model import CaseResult


def check(
    target: Target,
    reference: Reference | None = None,
    *,
    backend: Literal["auto", "cuda", "cpu"] | None = None,
    count: int | None = None,
    seed: int | None = None,
    timeout: float | None = None,
    require: Names | None = None,
    allow_skip: bool | None = None,
    out: str | PathLike[str] | None = None,
    **case: Unpack[CaseKeys],
) -> CaseResult:
    """Checks `target` as `kerncheck run` checks a case with these keys, and returns the result if it passed.

    `count` is the number of examples. Results go to `out`, or else to a temporary folder that stays only if there are
    findings. Raises CheckFailed on findings, CheckSkipped if something in `requires` is absent, and KerncheckError for
    a bad case, a reference that raises, a check in `require` that did not run, or any other skip without `allow_skip`.
    """
    __tracebackhide__ = True
    caller = sys._getframe(1)
    place = f"{display_path(Path(caller.f_code.co_filename))}:{caller.f_lineno}"
    if isinstance(case.get("examples"), int):
        raise CaseError(f"{place}: `examples` lists examples that always run. For how many to draw, give `count`")
    options = options_with(
        backend=backend, examples=count, seed=seed, timeout=timeout, require=require, allow_skip=allow_skip
    )
    if allow_skip is False and options["skips"] == "all":
        options["skips"] = "asked"
    for key in ("baseline", "corpus"):  # these belong to the project's case files
        options.pop(key, None)
    name = _name_of(target, caller.f_code.co_name)
    path = Path(tempfile.mkdtemp(prefix="kerncheck-") if out is None else out).absolute()
    keeps = out is not None
    try:
        with ResultsFolder(path) as folder:
            (loaded,) = load_file(write_case({"name": name, **case, "target": target, "reference": reference}, path))
            if isinstance(loaded, BadCase):
                raise loaded.error
            results = run_case(Entry(loaded, loaded.name), options, folder)
        (result,) = results.cases
        keeps |= bool(result.findings)
        raise_unless_passed(results, path)
        return result
    except CheckFailed as failure:
        raise failure.with_traceback(None) from None
    except KerncheckError as error:  # the file that it names is one that the user never saw
        cause = re.sub(rf"^{re.escape(display_path(path))}/case-\w+/check\.case:\d+: ", "", str(error))
        raise type(error)(f"{place}: {cause}") from None
    finally:
        if not keeps:
            shutil.rmtree(path, ignore_errors=True)


def _name_of(target: Target, caller: str) -> str:
    own = "" if isinstance(target, str | Mapping) else str(getattr(target, "__name__", ""))
    return next(name for name in (own, caller, "check") if name.isidentifier())
