"""Stands in for Triton's autotuner, which needs a GPU to time its configs."""

import random
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from kerncheck.backends.base import Backend, Trial
from kerncheck.backends.cpu.interpreter.launching import StaticAssertionError, tensors_in
from kerncheck.kinds import Kind
from kerncheck.launch import Observation


def with_one_config(run: Callable[..., object]) -> Callable[..., object]:
    """Any config may win on some GPU, so each example takes one by its seed, and keeps it in all its executions."""

    def run_one(tuner: Any, *args: object, **kwargs: object) -> object:
        configs = tuner.configs
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        arguments = tuner.nargs | kwargs
        left = list(tuner.prune_configs(kwargs) if len(configs) > 1 else configs)
        random.Random(torch.initial_seed()).shuffle(left)
        launch = partial(run, tuner, *args, **kwargs)
        trial = Backend.watching.trial if Backend.watching else None
        if trial is not None and trial.conditions.thorough and len(configs) > 1:
            launch = partial(_launch_twice, launch, tuner, arguments, trial)
        try:
            while True:
                tuner.configs = [left.pop()]
                try:
                    return launch()
                except StaticAssertionError:  # the autotuner passes over these too
                    if not left:
                        raise
        finally:
            tuner.configs = configs

    return run_one


def _launch_twice(launch: Callable[[], object], tuner: Any, arguments: Mapping[str, object], trial: Trial) -> object:
    """Tuning repeats a launch on the caller's tensors. This tries that, and leaves them as one launch does."""
    tensors = dict(tensors_in(arguments))
    if tuner.user_defined_pre_hook or tuner.user_defined_post_hook or any(each.is_meta for each in tensors.values()):
        return launch()
    memory = {name: _bytes_of(tensor) for name, tensor in tensors.items()}
    before = {name: memory[name].clone() for name in (*tuner.restore_value, *tuner.reset_to_zero) if name in memory}
    result = launch()
    once = {name: each.clone() for name, each in memory.items()}
    try:
        _put_back(memory, before)
        launch()
        changed = [name for name, each in memory.items() if not torch.equal(each, once[name])]
    finally:
        _put_back(memory, once)
    if floating := [name for name in changed if tensors[name].is_floating_point()]:
        trial.observations.append(Observation(Kind.NONDETERMINISTIC, _describe(tuner, floating)))
    elif changed:  # integers may be a counter or a lock, on which no result depends
        trial.notes.append(_describe(tuner, changed).replace("\n", ". "))
    return result


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())


def _put_back(memory: Mapping[str, torch.Tensor], saved: Mapping[str, torch.Tensor]) -> None:
    for name, content in saved.items():
        if not torch.equal(memory[name], content):  # what no kernel writes may be read-only
            memory[name].copy_(content)


def _describe(tuner: Any, names: list[str]) -> str:
    return (
        f"{tuner.base_fn.__name__} is autotuned, and a second launch changes {', '.join(names)} again\n"
        "On a GPU, the call that tunes it launches it many times on the same tensors. "
        "List what it updates in the autotuner's `restore_value` or `reset_to_zero`."
    )
