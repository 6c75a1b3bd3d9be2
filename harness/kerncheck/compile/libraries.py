"""NVIDIA's libraries, whose headers a machine with no GPU often lacks, and torch's CUDA headers include."""

import re

from kerncheck.compile import wheels


def _handles(library: str, *handles: str) -> str:
    types = "".join(f"typedef struct {handle}Context* {handle}Handle_t;\n" for handle in handles)
    status = f"typedef enum {{ {library.upper()}_STATUS_SUCCESS }} {library}Status_t;\n"
    return (
        f"#ifndef KERNCHECK_{library}\n#define KERNCHECK_{library}\n#include <library_types.h>\n{types}{status}#endif\n"
    )


# nvcc reads these only if the real header is nowhere. They declare no function, so they cannot change a kernel.
STAND_INS = {
    **dict.fromkeys(("cublas_v2.h", "cublasLt.h"), _handles("cublas", "cublas", "cublasLt")),
    **dict.fromkeys(("cusolverDn.h", "cusolver_common.h"), _handles("cusolver", "cusolverDn")),
    "cusparse.h": _handles("cusparse", "cusparse"),
}
_LACKING = re.compile(
    r"""error: (?:identifier "|')?(cublas|cufft|curand|cusolver|cusparse)\w*(?:" is undefined|\.h)""", re.I
)


def advice(log: str) -> str:
    """A line on what to install, if nvcc's `log` shows that the file needs more than the stand-ins."""
    suffix = "-cu12" if wheels.release()[0] == 12 else ""
    names = " ".join(dict.fromkeys(f"nvidia-{name.lower()}{suffix}" for name in _LACKING.findall(log)))
    return f"\nIf this library's headers are not installed: pip install {names}" if names else ""
