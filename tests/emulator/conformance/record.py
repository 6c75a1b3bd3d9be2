"""Records a GPU's answers to the forms, and reads them back. `tests/emulator/record_answers.py` is the command."""

import hashlib
import json
import lzma
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from kerncheck.compile import assembler
from kerncheck.compile.toolkit import find_ptxas
from tests.conftest import environment
from tests.emulator.conformance import copy_forms, matrix_forms, warpgroup_forms
from tests.emulator.conformance.forms import BLOCK, GRID, HEADER, all_forms, kernel_text
from tests.emulator.conformance.inputs import THREADS, operands
from tests.emulator.conftest import SAMPLES

BATCH = 100


def assemble(texts, forms, cubin):
    """Returns the kernel's name for each form that ptxas takes."""
    names = {text: f"form{index}" for index, text in enumerate(texts)}
    source = cubin.with_suffix(".ptx")
    while names:
        source.write_text(HEADER + "".join(kernel_text(name, forms[text]) for text, name in names.items()))
        done = subprocess.run(
            [find_ptxas(), "-arch=sm_90", source, "-o", cubin], capture_output=True, text=True, check=False
        )
        if not done.returncode:
            break
        lines = {int(line) for line in re.findall(r"line (\d+); (?:error|fatal)", done.stderr)}
        if not lines:
            raise RuntimeError(done.stderr)
        names = {
            text: name for line, (text, name) in enumerate(names.items(), HEADER.count("\n") + 1) if line not in lines
        }
    return names


def assemble_all(forms, folder):
    texts = list(forms)
    cubins = {folder / f"{start}.cubin": texts[start : start + BATCH] for start in range(0, len(texts), BATCH)}
    with ThreadPoolExecutor() as pool:
        return dict(zip(cubins, pool.map(lambda cubin: assemble(cubins[cubin], forms, cubin), cubins), strict=True))


def save(path, device, answers):
    """A line of JSON, then each form's two columns of results."""
    heading = json.dumps({"device": device, "forms": list(answers)}).encode()
    path.write_bytes(lzma.compress(b"".join([heading, b"\n", *(each.T.tobytes() for each in answers.values())])))


def load(path):
    heading, _, body = lzma.decompress(path.read_bytes()).partition(b"\n")
    answers = np.frombuffer(body, "<u8").reshape(-1, 2, THREADS).transpose(0, 2, 1)
    return dict(zip(json.loads(heading)["forms"], answers, strict=True))


def on_gpu():
    """The answers to each form that ptxas takes."""
    import cupy

    forms, answers = all_forms(), {}
    with tempfile.TemporaryDirectory() as folder:
        for cubin, names in assemble_all(forms, Path(folder)).items():
            module = cupy.RawModule(path=str(cubin)) if names else None
            for text, name in names.items():
                results, scratch = cupy.zeros((THREADS, 2), np.uint64), cupy.zeros((THREADS, 4), np.uint64)
                given = cupy.asarray(operands(forms[text].operands))
                module.get_function(name)((GRID,), (BLOCK,), (given, results, scratch))
                answers[text] = results.get()
    return answers


def matrices_on_gpu():
    """The answers to each form of the matrix instructions."""
    forms = matrix_forms.FORMS
    names = {text: f"form{index}" for index, text in enumerate(forms)}
    kernels = "".join(matrix_forms.kernel_text(name, forms[text]) for text, name in names.items())
    cubin = assembler.assemble(matrix_forms.HEADER + kernels, "sm_90").binary
    return {text: matrix_forms.on_gpu(forms[text], cubin, name) for text, name in names.items()}


def digest(answer):
    return hashlib.sha256(answer.tobytes()).hexdigest()[:12]


def hopper_on_gpu():
    """A digest of the answer to each form of `wgmma` and of a tensor copy, and those of whole kernels."""
    kinds = {"wgmma": warpgroup_forms, "copies": copy_forms}
    forms = {key: {text: digest(kind.on_gpu(form)) for text, form in kind.FORMS.items()} for key, kind in kinds.items()}
    return forms | {"whole": whole_kernels("cuda")}


def whole_kernels(backend):
    """The digests of the inputs and the result of each example in `whole.yaml`, which must pass."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "kerncheck", "run", SAMPLES / "whole.yaml", "--backend", backend, "--out", out]
        subprocess.run(command, env=environment(), check=True)
        cases = json.loads(Path(out, "results.json").read_text())["cases"]
    return {case["name"]: [f"{run['inputs']} {run['outputs']['c']}" for run in case["runs"]] for case in cases}
