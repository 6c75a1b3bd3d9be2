import shlex
from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F

import kerncheck
from kerncheck.api.real_call import keys_of_call


def guessed(reference, *args, target=None, **kwargs):
    return keys_of_call({"target": target or reference, "reference": reference}, args, kwargs, {})[0]


def varying(keys):
    return {name: each for name, each in keys["params"].items() if isinstance(each, dict)}


def test_equal_sizes_vary_together_with_the_integers_that_count_them():
    x, w = torch.randn(5, 16, requires_grad=True), torch.randn(16)
    keys = guessed(lambda x, shape, w, eps: F.layer_norm(x, shape, w, None, eps), x, (16,), w, eps=1e-6)
    assert [each["shape"] for each in keys["inputs"].values()] == [["x_dim0", "x_dim1"], ["x_dim1"]]
    assert list(varying(keys)) == ["x_dim0", "x_dim1"]
    assert (keys["let"], keys["params"]["eps"], keys["grad"]) == ({"shape_0": "x_dim1"}, 1e-6, ["x"])
    with torch.no_grad():
        assert guessed(torch.tanh, x)["grad"] is None
    assert guessed(torch.argmax, x)["grad"] is None


def test_sizes_keep_to_what_the_reference_and_the_parameters_allow():
    x, held = torch.randn(6, 12), torch.randn(12)
    assert list(varying(guessed(lambda x: x * held, x))) == ["x_dim0"]
    assert varying(guessed(lambda x: x.unflatten(1, (4, -1)), x))["x_dim1"]["multiple_of"] == 4
    assert list(varying(guessed(lambda x: x, x, target=torch.nn.LayerNorm(12)))) == ["x_dim0"]
    norm = torch.nn.BatchNorm1d(12)
    keys = guessed(norm, x)
    assert (list(varying(keys)), keys["grad"]) == (["input_dim0"], ["*"])
    assert norm.num_batches_tracked == 0


def test_integers_and_masks_are_kept_and_floats_keep_to_their_domain():
    table, ids = torch.randn(50, 8), torch.tensor([3, 20, 7])
    keys = guessed(lambda table, ids: table[ids], table, ids)
    assert (keys["keep"], varying(keys)["table_dim0"]["min"]) == (["ids"], 21)
    assert "ids_dim0" not in varying(keys)
    offsets = torch.tensor([0, 20, 50])
    assert "table_dim0" not in varying(guessed(lambda table, offsets: table, table, offsets))

    mask = torch.full((4, 4), -torch.inf).triu(1)
    keys = guessed(lambda x, mask, p: x, torch.rand(3, 4) + 2, mask, torch.randn(3, 4).softmax(-1))
    assert keys["keep"] == ["mask"]
    assert 1 <= keys["inputs"]["x"]["range"][0] <= 2
    assert "softmax" in keys["inputs"]["p"]["from"]
    assert "range" not in guessed(torch.tanh, 3 * torch.randn(40))["inputs"]["arg0"]


@dataclass
class Pair:
    left: torch.Tensor
    right: torch.Tensor


def test_nested_aliased_and_updated_arguments_pass_with_a_target_that_refuses_sizes(backend):
    def reference(pair, extras):
        extras["sum"].add_(pair.left.log())
        return {"product": pair.left * pair.right}

    def target(pair, extras):
        assert pair.left is pair.right
        if len(pair.left) % 8:
            raise ValueError("the rows must fill a tile")
        return reference(pair, extras)

    x, total = torch.rand(8, 5) + 0.1, torch.zeros(8, 5)
    result = kerncheck.check(target, reference, args=(Pair(x, x), {"sum": total}), count=5, backend=backend)
    assert set(result.runs[0].outputs) == {"product", "extras_sum"}
    assert any("left out" in note and "must fill a tile" in note for note in result.notes)
    assert not total.any()


class Scale(torch.nn.Module):
    def __init__(self, rows_that_count=None):
        super().__init__()
        self.weight, self.rows = torch.nn.Parameter(torch.linspace(1, 2, 6)), rows_that_count

    def forward(self, x, ids):
        weight = self.weight.expand_as(x)
        if self.rows:
            weight = torch.cat([weight[: self.rows], weight[self.rows :].detach()])
        return (x * weight)[:, ids]


def test_a_parameters_gradient_is_found_wrong_at_another_size_and_reproduced(project, backend):
    args = (torch.randn(4, 6), torch.tensor([5, 0, 2]))
    with pytest.raises(kerncheck.CheckFailed, match="accuracy in grad_weight") as raised:
        kerncheck.check(Scale(4), Scale(), args=args, count=8, backend=backend, out="out")
    _, *command = shlex.split(str(raised.value).partition("Reproduce: ")[2])
    assert project.command(*command, "--backend", backend).finding("accuracy")["params"]["x_dim0"] == 5


def test_the_given_call_has_its_own_strides_and_may_not_be_refused(project, backend):
    def target(x, b):
        assert (x.stride(), b.stride()) != ((30, 2), (0, 1)), "these very strides"
        return x + b

    args = (torch.randn(4, 30)[:, :10:2], torch.randn(5).expand(4, 5))
    with pytest.raises(kerncheck.CheckFailed, match="these very strides") as raised:
        kerncheck.check(target, lambda x, b: x + b, args=args, count=0, backend=backend, out="out")
    _, *command = shlex.split(str(raised.value).partition("Reproduce: ")[2])
    assert "these very strides" in project.command(*command, "--backend", backend).finding("crash")["message"]


def test_bad_arguments_are_errors_at_the_callers_line():
    for keys, cause in [
        ({"args": torch.ones(2)}, r"write `args=\(x,\)`"),
        ({"args": (1, 2)}, "no dense tensor"),
        (
            {"args": (torch.ones(2),), "inputs": {"y": {"range": [0, 1]}}},
            "no tensor of this call is named 'y'. It has x",
        ),
    ]:
        with pytest.raises(kerncheck.KerncheckError, match=rf"test_real_call.py:\d+: .*{cause}"):
            kerncheck.check(lambda x: x, lambda x: x, **keys)


def test_offsets_may_be_drawn_in_place_of_the_given_ones():
    def lengths(x, cu, least=0):
        return cu.diff().clamp(min=least) * x.sum()

    keys = {"args": (torch.randn(12), torch.tensor([0, 3, 8, 12])), "count": 4}
    kerncheck.check(lambda x, cu: lengths(x, cu, 1), lengths, **keys)
    with pytest.raises(kerncheck.CheckFailed, match="accuracy in out"):
        drawn = {"cu": {"offsets": "cu_dim0 - 1", "total": "x_dim0"}}
        kerncheck.check(lambda x, cu: lengths(x, cu, 1), lengths, inputs=drawn, **keys)


@pytest.mark.filterwarnings("error")
def test_complex_values_get_no_recipe():
    x = torch.complex(torch.randn(3, 4).softmax(-1), torch.rand(3, 4))
    assert "from" not in guessed(lambda x: x, x)["inputs"]["x"]


def notes_of(target, reference, *args):
    notes = kerncheck.check(target, reference, args=args, count=1, backend="cpu").notes
    return "\n".join(note for note in notes if "--examples" not in note)


def test_gradients_that_cannot_be_checked_and_weights_that_hide_faults_are_named():
    layer, norm, x = torch.nn.Linear(4, 4), torch.nn.LayerNorm(4), torch.randn(3, 4)
    assert notes_of(layer, layer, x) == ""
    assert "the target lacks them: weight, bias" in notes_of(torch.nn.Sequential(layer), layer, x)
    assert "calls a module whose parameters' gradients" in notes_of(lambda x: layer(x), lambda x: layer(x), x)
    with torch.no_grad():
        assert (
            notes_of(torch.nn.Sequential(layer), lambda x: F.linear(x, layer.weight.to(x), layer.bias.to(x)), x) == ""
        )
        assert "only ones or only zeros" in notes_of(norm, norm, x)


class Forgetful(torch.nn.BatchNorm1d):
    def forward(self, x):
        return F.batch_norm(x, None, None, self.weight, self.bias, True)


def test_a_module_must_update_the_running_statistics_that_its_reference_updates():
    x = torch.randn(6, 4) + 3
    assert "The module updates" in notes_of(torch.nn.BatchNorm1d(4), torch.nn.BatchNorm1d(4), x)
    with pytest.raises(kerncheck.CheckFailed, match="never updates running_mean"):
        notes_of(Forgetful(4), torch.nn.BatchNorm1d(4), x)


def test_a_target_with_fixed_sizes_still_gets_drawn_values_and_may_not_refuse_a_chosen_size():
    x = torch.randn(8, 6)
    known = 2 * x
    kerncheck.check(lambda x: 2 * x.reshape(8, 6), lambda x: 2 * x, args=(x,), count=4, backend="cpu")
    with pytest.raises(kerncheck.CheckFailed, match="accuracy"):
        kerncheck.check(lambda x: known.reshape(x.shape), lambda x: 2 * x, args=(x,), count=4, backend="cpu")
    with pytest.raises(kerncheck.CheckFailed, match="crash"):
        sizes = {"x_dim0": [8, 16], "x_dim1": [6]}
        kerncheck.check(lambda x: x.reshape(8, 6), lambda x: x, args=(x,), params=sizes, count=1, backend="cpu")


def test_a_finding_says_whether_the_reference_draws_random_numbers():
    for reference, is_random in ((F.dropout, True), (F.relu, False)):
        with pytest.raises(kerncheck.CheckFailed) as raised:
            notes_of(torch.neg, reference, torch.randn(4))
        assert ("draws random numbers" in str(raised.value)) == is_random
