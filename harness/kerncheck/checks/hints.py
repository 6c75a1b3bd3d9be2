"""What in a case, and not in its kernel, may be behind a finding."""

from collections.abc import Sequence

from kerncheck.compile.reach import unset_constants, uses_grid_workspace
from kerncheck.kinds import Kind
from kerncheck.launch import Launch, Observation


def notes_on(launch: Launch) -> list[str]:
    return [
        f"{launch.kernel.name} reads the __constant__ {name}, which holds zeros: no host code runs to fill it. "
        "If it needs other values, give it an initializer."
        for name in unset_constants(launch.kernel)
    ]


def with_hint(observation: Observation, launches: Sequence[Launch]) -> str:
    """Its message. A grid's sync traps unless the launch is cooperative."""
    if observation.kind == Kind.CRASH:
        for launch in launches:
            if not launch.geometry.cooperative and uses_grid_workspace(launch.kernel):
                cure = "which needs a cooperative launch: set `cooperative: true`"
                return f"{observation.message}\n{launch.kernel.name} synchronizes its grid, {cure}."
    return observation.message
