"""Records the answers that the conformance tests hold the CPU back end to. It needs a GPU of compute capability 9.0.

python tests/emulator/record_answers.py [FOLDER]
"""

import json
import sys
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).resolve().parents[2]


def main(folder):
    sys.path[:0] = [str(ROOT / "harness"), str(ROOT / "kernels")]
    sys.modules["tests"] = ModuleType("tests")  # an installed package of this name would hide the folder
    sys.modules["tests"].__path__ = [str(ROOT / "tests")]
    import torch

    from tests.emulator.conformance import bundled, matrix_forms, record

    if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
        sys.exit("Recording needs a GPU of compute capability 9.0.")
    device, answers = torch.cuda.get_device_name(), record.on_gpu()
    folder.mkdir(parents=True, exist_ok=True)
    record.save(folder / "answers.xz", device, answers)
    matrix_forms.save(folder / "matrices.json", device, record.matrices_on_gpu())
    (folder / "hopper.json").write_text(json.dumps({"device": device, **record.hopper_on_gpu()}, indent=0) + "\n")
    bundled.save(folder / "bundled.json", device)
    print(f"Recorded {len(answers):,} forms, the matrix forms, copies and kernels on {device}, in {folder}")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "conformance")
