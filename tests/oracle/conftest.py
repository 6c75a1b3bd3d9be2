"""Inputs and oracles for the tests of the rules."""

import torch

from kerncheck.dtypes import DType
from kerncheck.oracle.oracle import Oracle


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def oracle_of(reference, *inputs):
    return Oracle(lambda wide: {"y": reference(*wide.values())}, {str(i): x for i, x in enumerate(inputs)}, seed=0)


def judged(reference, x, got, precision=DType.FLOAT32, tolerance=None, **options):
    return oracle_of(reference, x).judge("y", got, precision=precision, tolerance=tolerance, **options)
