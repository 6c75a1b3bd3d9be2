"""`kerncheck.check`: its arguments as a case file, and the run of that."""

import hashlib
import io
import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Unpack, cast

import numpy as np
import yaml

from kerncheck.api import pickling
from kerncheck.api.keys import CaseKeys, Names, Reference, Target
from kerncheck.api.outcomes import CheckFailed, raise_unless_passed
from kerncheck.api.running import configured, run_case
from kerncheck.case.loader import load_file
from kerncheck.case.model import BadCase
from kerncheck.case.project import build_options, defaults_in, map_option_paths
from kerncheck.case.targets import CUDA_FORMS, OWN_OPTIONS
from kerncheck.config import RunConfig
from kerncheck.errors import CaseError, KerncheckError, display_path
from kerncheck.reporting.folder import ResultsFolder
from kerncheck.results.model import CaseResult

_CASE_FILE = "check.case"  # not YAML by its name, so that no search for cases finds it
_CODE = ("target", "reference", "same_bits_as", "validate")
_LOADER = '''"""A function that was given to kerncheck.check."""

from pathlib import Path

from kerncheck.api.pickling import load

{key} = load(Path(__file__).with_suffix(".pickle"))
'''


def check(
    target: Target,
    reference: Reference | None = None,
    *,
    args: Sequence[object] | None = None,
    kwargs: Mapping[str, object] | None = None,
    backend: Literal["auto", "cuda", "cpu"] | None = None,
    count: int | None = None,
    seed: int | None = None,
    timeout: float | None = None,
    require: Names | None = None,
    allow_skip: bool | None = None,
    out: str | os.PathLike[str] | None = None,
    **case: Unpack[CaseKeys],
) -> CaseResult:
    """Checks `target` as `kerncheck run` checks a case with these keys, and returns the result if it passed.

    With `args` or `kwargs`, that call is the first example, and the params and inputs are guessed from it.
    `count` is the number of examples. Results go to `out`, or else to a temporary folder that stays only if there are
    findings. Raises CheckFailed on findings, CheckSkipped if something in `requires` is absent, and KerncheckError for
    a bad case, a reference that raises, a check in `require` that did not run, or any other skip without `allow_skip`.
    """
    __tracebackhide__ = True
    caller = sys._getframe(1)
    place = f"{display_path(Path(caller.f_code.co_filename))}:{caller.f_lineno}"
    if isinstance(case.get("examples"), int):
        raise CaseError(f"{place}: `examples` lists examples that always run. For how many to draw, give `count`")
    given = RunConfig(
        backend=backend, examples=count, seed=seed, timeout=timeout, require=require, allow_skip=bool(allow_skip)
    )
    config = replace(configured(given), baseline=None, corpus=None)  # those belong to the project's case files
    if allow_skip is False:
        config = replace(config, allow_skip=False)
    name = _name_of(target, caller.f_code.co_name)
    path = Path(tempfile.mkdtemp(prefix="kerncheck-") if out is None else out).absolute()
    keeps = out is not None
    try:
        with ResultsFolder(path) as folder:
            keys: dict[str, object] = {"name": name, **case, "target": target, "reference": reference}
            if args is not None or kwargs is not None:
                from kerncheck.api.real_call import keys_of_call  # here, since it needs torch

                code = {key: keys[key] for key in _CODE if keys.get(key) is not None}
                keys, is_on_cpu = keys_of_call(code, () if args is None else args, kwargs or {}, keys)
                config = replace(config, backend="cpu") if is_on_cpu and config.backend is None else config
            (loaded,) = load_file(_write_case(keys, path))
            if isinstance(loaded, BadCase):
                raise loaded.error
            results = run_case(loaded, config, folder)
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


def _write_case(keys: Mapping[str, object], parent: Path) -> Path:
    """Writes a folder in `parent`, named by its content. Paths in `keys` start at the working directory."""
    draft = _Draft()
    defaults = defaults_in(Path.cwd()) if keys.get("project_defaults", True) else {}
    document = {"archs": draft.plain(defaults["archs"], "archs")} if "archs" in defaults else {}
    for key, value in keys.items():
        if value is not None:
            document[key] = draft.code(value, key, defaults) if key in _CODE else draft.plain(value, key)
    text = yaml.safe_dump(document | {"project_defaults": False}, sort_keys=False, allow_unicode=True, width=2**20)
    files = draft.files | {_CASE_FILE: text.encode()}
    folder = parent / f"case-{hashlib.sha256(b''.join(files.values())).hexdigest()[:12]}"
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder / _CASE_FILE


class _Draft:
    """Turns Python values into a case's, and collects the files for those that YAML cannot hold."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}

    def code(self, value: object, key: str, defaults: Mapping[str, object]) -> object:
        if isinstance(value, str):
            return {"expr": value}
        if isinstance(value, Mapping):
            return _anchored(cast(dict[str, Any], self.plain(value, key)), defaults)
        if not callable(value):
            raise CaseError(f"{key}: expected a function, an expression or a mapping, not a {type(value).__name__}")
        try:
            self.files[f"kerncheck_{key}.pickle"] = pickling.dumps(value)
        except Exception as error:  # an object's own `__reduce__` may raise anything
            advice = "Make that object inside the function, or define it at the top of a module that you import"
            raise CaseError(f"{key}: it cannot be sent to a worker process: {error}. {advice}") from error
        self.files[f"kerncheck_{key}.py"] = _LOADER.format(key=key).encode()
        return {"python": f"kerncheck_{key}.py:{key}"}

    def plain(self, value: object, key: str) -> object:
        """Gives the value in the types that YAML has."""
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int | float | str):  # YAML takes no subclass, such as an enum
            return next(kind(value) for kind in (int, float, str) if isinstance(value, kind))
        if isinstance(value, Mapping):
            return {
                str(name): _absolute(each) if name == "file" else self.plain(each, f"{key}.{name}")
                for name, each in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.plain(each, f"{key}[{index}]") for index, each in enumerate(value)]
        if isinstance(value, os.PathLike):
            return _absolute(value)
        return self._of_torch(value, key)

    def _of_torch(self, value: object, key: str) -> object:
        import torch

        if isinstance(value, torch.dtype):
            return str(value).removeprefix("torch.")
        if isinstance(value, range):
            raise CaseError(f'{key}: write a range as {{"min": …, "max": …}}, or list its values')
        if not isinstance(value, torch.Tensor | np.ndarray):
            raise CaseError(f"{key}: a case cannot hold a {type(value).__name__}")
        if not key.startswith("examples"):
            raise CaseError(f'{key}: give its {{"shape": …, "dtype": …}} here, and a tensor in an entry of `examples`')
        tensor = torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value.detach()
        name, stream = f"data-{len(self.files)}.pt", io.BytesIO()
        torch.save(tensor.to("cpu", copy=True), stream)
        self.files[name] = stream.getvalue()
        return {"file": name}


def _absolute(path: object) -> str:
    return str(Path(str(path)).absolute())


def _anchored(target: dict[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Makes the target mean the same in any folder: its paths absolute, and the project's defaults spelled out."""
    file, _, name = str(target.get("python", "")).rpartition(":")
    if file.endswith(".py"):
        return target | {"python": f"{_absolute(file)}:{name}"}
    if "cuda" not in target:
        return target | {form: _absolute(target[form]) for form in CUDA_FORMS if form in target}
    is_list = isinstance(target["cuda"], list)
    files = list(map(_absolute, target["cuda"] if is_list else [target["cuda"]]))
    options = [*_anchored_options(defaults.get("options")), *_anchored_options(target.get("options"))]
    changes: dict[str, Any] = {"cuda": files if is_list else files[0], "options": options}
    lists = target.get("file_options")
    if lists is None and "compile_commands" in defaults:
        lists = [build_options(Path(file), Path.cwd(), OWN_OPTIONS) for file in files]
    if isinstance(lists, list):
        changes["file_options"] = list(map(_anchored_options, lists))
    return {"compiler": defaults.get("compiler", "auto")} | target | changes


def _anchored_options(written: Any) -> list[str]:
    words = shlex.split(written) if isinstance(written, str) else map(str, written or ())
    return list(map_option_paths(words, _absolute))
