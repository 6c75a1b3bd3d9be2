"""A GPU worker draws with a kernel. With no GPU, the CPU back end runs it here."""

import pytest
import torch

from kerncheck.backends.select import backend_for
from kerncheck.case.model import Regime
from kerncheck.dtypes import DType
from kerncheck.examples import generator
from kerncheck.examples.tensors import make_tensor


@pytest.mark.parametrize("regime", Regime)
def test_the_kernel_draws_the_bits_that_torch_does(backend, monkeypatch, regime):
    def drawn(device):
        stream = generator.Stream(7, "x")
        far = stream.words(2**33, 2**33 + 256, torch.zeros(1, device=device).device)
        tensor = make_tensor(stream, (5, 131), DType.FLOAT64, regime, device)
        return [each.view(torch.int64).tolist() for each in (tensor, far.bits, far.bell())]

    expected, device = drawn("cpu"), torch.zeros(1, device=backend).device
    monkeypatch.setitem(generator.drawing_backends, device, backend_for(device))
    assert generator.Stream(7, "x").words(0, 1, device).drawn_bell is not None
    assert drawn(backend) == expected
