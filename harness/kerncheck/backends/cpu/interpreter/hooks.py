"""Routes Triton's launches, device calls and autotuning to this package."""

import functools

import triton
import triton.language as tl

from kerncheck.errors import UnsupportedError

_OLDEST = (3, 6)


def install() -> None:
    """Call it before a target imports anything from Triton. A release that does not fit has its launches refused."""
    from triton.runtime.autotuner import Autotuner
    from triton.runtime.interpreter import InterpretedFunction

    try:
        if tuple(map(int, triton.__version__.split(".")[:2])) < _OLDEST:
            raise ImportError(f"{'.'.join(map(str, _OLDEST))} is the oldest that it knows")
        from kerncheck.backends.cpu.interpreter import arithmetic, launching

        arithmetic.install_libdevice()
    except (ImportError, AttributeError) as error:
        reason = f"kerncheck cannot drive the interpreter of Triton {triton.__version__}: {error}"
        InterpretedFunction.run = triton.JITFunction.run = functools.partialmethod(_refuse, reason)
        return
    InterpretedFunction.run = launching.launch
    InterpretedFunction.__call__ = launching.call
    Autotuner.run = launching.with_one_config(Autotuner.run)

    # Functions that were decorated before the interpreter was on, as Triton's own are when torch has imported it.
    interpreted = functools.cache(InterpretedFunction)
    triton.JITFunction.run = lambda self, *args, **kwargs: launching.launch(interpreted(self.fn), *args, **kwargs)
    triton.JITFunction.__call__ = lambda self, *args, **kwargs: launching.call(interpreted(self.fn), *args, **kwargs)
    triton.JITFunction.__get__ = lambda self, owner, _=None: (
        functools.partial(self, owner) if isinstance(owner, tl.tensor) else self
    )


def _refuse(_kernel: object, reason: str, *_args: object, **_kwargs: object) -> None:
    raise UnsupportedError(reason)
