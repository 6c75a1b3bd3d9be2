"""Stands in for the timing of an autotuned kernel's configs, any of which may win on some GPU."""

import copy
import functools
import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import torch
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError
from triton.runtime.jit import KernelInterface

from kerncheck.backends.base import Backend, Trial
from kerncheck.backends.cpu.triton_jit.arguments import tensors_in
from kerncheck.errors import UnsupportedError
from kerncheck.kinds import Kind
from kerncheck.launch import Observation, Turn

_MADE = "_kerncheck_made"
_PASSED_OVER = (OutOfResources, CompileTimeAssertionFailure, PTXASError)  # as Triton's autotuner does


def take_turns(backend: Backend) -> None:
    """From now on every autotuner, also a library's subclass, is left one config at a time, so it times none."""

    def adopt(kind: Any) -> None:
        if "run" in vars(kind):
            kind.run = (_in_turns if issubclass(kind, Autotuner) else _forgetting)(kind.run, backend)

    def adopt_subclass(kind: Any, /, **options: object) -> None:
        super(KernelInterface, kind).__init_subclass__(**options)
        adopt(kind)

    adopt(Autotuner)
    KernelInterface.__init_subclass__, Autotuner._bench = classmethod(adopt_subclass), refuse_timing


def refuse_timing(*_args: object, **_kwargs: object) -> NoReturn:
    """A library may keep an emulated or delayed kernel's time, or the config that won by it, for later programs."""
    raise UnsupportedError("it times a Triton kernel, and might store that time, which is false under these checks")


def _in_turns(run: Callable[..., object], backend: Backend) -> Callable[..., object]:
    """An example takes the config that its seed counts to, or the next that can run."""

    @functools.wraps(run)
    def run_one(tuner: Any, *args: object, **kwargs: object) -> object:
        configs, trial = tuner.configs, backend.trial
        if Backend.is_planning():
            return None
        if len(configs) == 1:
            return run(tuner, *args, **kwargs)
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        launch: Callable[[], object] = functools.partial(run, tuner, *args, **kwargs)
        if trial is not None and trial.conditions.thorough and not (backend.played and backend.played.is_capturing):
            launch = functools.partial(_launch_twice, launch, tuner, tuner.nargs | kwargs, trial)
        left = list(tuner.prune_configs(kwargs))
        first = _start(tuner.base_fn.__name__, backend.example_seed, len(left))
        queue, position = left[first:] + left[:first], 0
        try:
            if trial is not None and trial.conditions.tunes:
                _try_as_tuning_does(launch, tuner, tuner.nargs | kwargs, [left[0], left[-1]])
            while True:
                tuner.configs = [queue[position]]
                try:
                    return launch()
                except _PASSED_OVER:
                    if position + 1 == len(queue):
                        raise
                    position += 1
        finally:
            tuner.configs = configs
            if trial is not None:
                trial.turns.append(Turn(tuner.base_fn.__name__, tuple(map(_describe_config, queue)), position))

    return run_one


def _start(kernel: str, seed: int, count: int) -> int:
    """A seed's high bits shift each kernel differently, since a GPU may pair two kernels' configs in any way."""
    high = seed >> 16
    return (seed + (high and random.Random(f"{kernel}/{high}").randrange(count))) % count


def _try_as_tuning_does(
    launch: Callable[[], object], tuner: Any, arguments: Mapping[str, object], configs: Sequence[Any]
) -> None:
    """Launches these configs between the autotuner's hooks, and leaves in the tensors what that leaves."""
    for config in configs:
        tuner.configs, named = [config], {**arguments, **config.all_kwargs()}
        tuner.pre_hook(named)
        with suppress(*_PASSED_OVER):
            launch()
        tuner.post_hook(named, exception=None)
    tuner.pre_hook(named, reset_only=True)


def _forgetting(run: Callable[..., object], backend: Backend) -> Callable[..., object]:
    """A library's wrapper may keep the kernel that its autotuner chose. For each seed it starts as it was made."""

    @functools.wraps(run)
    def run_afresh(wrapper: Any, *args: object, **kwargs: object) -> object:
        if _wraps_a_choice(wrapper):
            state = vars(wrapper)
            seed, made = state.get(_MADE) or (backend.example_seed, _copied(state))
            if seed != backend.example_seed:
                state.update(_copied(made))
            state[_MADE] = backend.example_seed, made
        return run(wrapper, *args, **kwargs)

    return run_afresh


def _wraps_a_choice(wrapper: object) -> bool:
    while isinstance(wrapper := getattr(wrapper, "fn", None), KernelInterface):
        if isinstance(wrapper, Autotuner) and len(wrapper.configs) > 1:
            return True
    return False


def _copied(value: Any) -> Any:
    """New containers around the same objects."""
    if isinstance(value, dict):
        (fresh := copy.copy(value)).update({key: _copied(each) for key, each in value.items()})
        return fresh
    return type(value)(map(_copied, value)) if type(value) in (list, tuple, set) else value


def _describe_config(config: Any) -> str:
    return ", ".join(
        f"{name}={value}" for name, value in config.all_kwargs().items() if (name, value) != ("num_ctas", 1)
    )


def _launch_twice(launch: Callable[[], object], tuner: Any, arguments: Mapping[str, object], trial: Trial) -> object:
    """Tuning repeats a launch on the caller's tensors. This tries that, and leaves them as one launch does."""
    tensors = dict(tensors_in(arguments))
    if tuner.user_defined_pre_hook or tuner.user_defined_post_hook or any(each.is_meta for each in tensors.values()):
        return launch()
    memory = {name: _bytes_of(tensor) for name, tensor in tensors.items()}
    before = {name: memory[name].clone() for name in (*tuner.restore_value, *tuner.reset_to_zero) if name in memory}
    zeroed = [name for name in tuner.reset_to_zero if name in memory]
    result = launch()
    once = {name: each.clone() for name, each in memory.items()}
    try:
        _put_back(memory, before)
        for name in zeroed:
            tensors[name].data.zero_()
        start = {name: memory[name].clone() for name in zeroed}
        launch()
        for name in zeroed:  # what neither launch has changed may be spare
            idle = (memory[name] == start[name]) & (once[name] == before[name])
            memory[name].copy_(torch.where(idle, once[name], memory[name]))
        changed = [name for name, each in memory.items() if not torch.equal(each, once[name])]
    finally:
        _put_back(memory, once)
    if floating := [name for name in changed if tensors[name].is_floating_point()]:
        trial.observations.append(Observation(Kind.NONDETERMINISTIC, _describe(tuner, floating)))
    elif changed:  # integers may be a counter or a lock, on which no result depends
        trial.notes.append(_describe(tuner, changed).replace("\n", ". "))
    return result


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    tensor = Backend.played.on_host(tensor) if Backend.played else tensor  # so that looking is no work on a stream
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def _put_back(memory: Mapping[str, torch.Tensor], saved: Mapping[str, torch.Tensor]) -> None:
    for name, content in saved.items():
        if not torch.equal(memory[name], content):  # what no kernel writes may be read-only
            memory[name].copy_(content)


def _describe(tuner: Any, names: list[str]) -> str:
    return (
        f"{tuner.base_fn.__name__} is autotuned, and a second launch changes {', '.join(names)} again\n"
        "On a GPU, the call that tunes it launches it many times on the same tensors. "
        "List what it updates in the autotuner's `restore_value`, or in `reset_to_zero` if it starts as zeros."
    )
