"""Imports the framework that a target names."""

import importlib.util
from functools import cache

import torch

from kerncheck.case.code import Framework
from kerncheck.errors import CaseError, Location
from kerncheck.frameworks.base import Adapter
from kerncheck.frameworks.for_jax import Jax
from kerncheck.frameworks.for_numpy import NumPy
from kerncheck.frameworks.for_paddle import Paddle

_ADAPTERS: dict[Framework, tuple[type[Jax | NumPy | Paddle], str]] = {  # each with its package
    Framework.JAX: (Jax, "jax"),
    Framework.NUMPY: (NumPy, "numpy"),
    Framework.PADDLE: (Paddle, "paddlepaddle"),
}


def adapter_for(framework: Framework, device: torch.device, where: Location) -> Adapter:
    """Call it before any of the case's files is imported, since a framework reads its settings once."""
    kind, package = _ADAPTERS[framework]
    if importlib.util.find_spec(framework) is None:
        advice = f"Run `pip install {package}`, or add `requires: [{framework}]` to skip the case without it"
        raise CaseError(f"{kind.title} is not installed. {advice}", where)
    try:
        return _made(framework, device)
    except Exception as error:  # a broken installation may raise anything
        raise CaseError(f"{kind.title} does not start: {type(error).__name__}: {error}", where) from None


@cache
def _made(framework: Framework, device: torch.device) -> Adapter:
    return _ADAPTERS[framework][0](device)
