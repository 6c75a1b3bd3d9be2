"""Trains a small transformer with the bundled blocks and optimizer, twice, and once in plain torch.

Prints the losses side by side, and exits 1 if the two runs differ in any bit.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from adamw import AdamW
from blocks_ref import attention_ref, feed_forward_ref
from fused_blocks import fused_attention, fused_feed_forward
from torch import Tensor

BATCH, TOKENS, SYMBOLS = 16, 32, 32
WIDTH, HEADS, HIDDEN = 64, 4, 256
PRE_NORM = (True, False)  # one layer of each kind
DROPOUT, NOISE = 0.1, 0.1
LEARNING_RATE, WEIGHT_DECAY = 3e-3, 0.1
WINDOW = 20  # steps in a row of the table

Parameters = dict[str, Tensor]


@dataclass(frozen=True)
class Parts:
    attention: Callable[..., Tensor]
    feed_forward: Callable[..., Tensor]
    optimizer: Callable[..., torch.optim.Optimizer]


PLAIN = Parts(attention_ref, feed_forward_ref, torch.optim.AdamW)


def bundled(moment_dtype: torch.dtype) -> Parts:
    return Parts(fused_attention, fused_feed_forward, partial(AdamW, moment_dtype=moment_dtype))


@dataclass(frozen=True)
class Run:
    losses: Tensor
    groups: list[Parameters]  # the embeddings and the head, then each block

    def same_bits(self, other: "Run") -> bool:
        ours, theirs = ([run.losses, *_flat(run.groups)] for run in (self, other))
        return all(torch.equal(a.view(torch.uint8), b.view(torch.uint8)) for a, b in zip(ours, theirs, strict=True))


def train(parts: Parts, device: str, dtype: torch.dtype = torch.float32, steps: int = 200) -> Run:
    """Every run has the same first weights, data and dropout masks."""
    groups = [
        {name: tensor.to(device, dtype).requires_grad_() for name, tensor in group.items()} for group in _initial()
    ]
    optimizer = parts.optimizer(_flat(groups), lr=LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    losses = []
    for step, text in enumerate(_texts(steps).to(device)):
        optimizer.zero_grad()
        loss = _loss(parts, groups, text, step)
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return Run(torch.stack(losses).cpu(), groups)


def _loss(parts: Parts, groups: list[Parameters], text: Tensor, step: int) -> Tensor:
    # One-hot products stand in for the embedding and the loss's gather, whose GPU kernels may add in any order.
    ends, *blocks = groups
    symbols = F.one_hot(text, SYMBOLS).to(ends["symbols"].dtype)
    x = symbols[:, :-1] @ ends["symbols"] + ends["positions"]
    causal = x.new_full((TOKENS, TOKENS), -torch.inf).triu(1)
    for index, parameters in enumerate(blocks):
        block = partial(parts.feed_forward, activation="gelu") if index % 2 else partial(parts.attention, mask=causal)
        dropout = {"inner_dropout": DROPOUT, "outer_dropout": DROPOUT, "seed": step * len(blocks) + index}
        x = block(x, **parameters, pre_norm=PRE_NORM[index // 2], **dropout)
    return -((x @ ends["head"]).float().log_softmax(-1) * symbols[:, 1:]).sum(-1).mean()


def _initial() -> Iterator[Parameters]:
    generator = torch.Generator().manual_seed(0)

    def weight(*shape: int, deviation: float = 0.05) -> Tensor:
        return deviation * torch.randn(shape, generator=generator)

    def ending(inner: int) -> Parameters:
        """Each block has both norms, as in the incident, and uses one."""
        ones = {name: torch.ones(WIDTH) for name in ("ln1_weight", "ln2_weight")}
        zeros = {name: torch.zeros(WIDTH) for name in ("out_bias", "ln1_bias", "ln2_bias")}
        return {"out_weight": weight(inner, WIDTH), **ones, **zeros}

    yield {"symbols": weight(SYMBOLS, WIDTH), "positions": weight(TOKENS, WIDTH), "head": weight(WIDTH, SYMBOLS)}
    for _ in PRE_NORM:
        qkv = 3, HEADS, WIDTH // HEADS
        yield {"qkv_weight": weight(*qkv, WIDTH), "qkv_bias": torch.zeros(qkv), **ending(WIDTH)}
        yield {"in_weight": weight(WIDTH, HIDDEN), "in_bias": torch.zeros(HIDDEN), **ending(HIDDEN)}


def _texts(steps: int) -> Tensor:
    """Apart from noise, each symbol follows from the one two places back: only attention can predict it."""
    generator = torch.Generator().manual_seed(1)
    successor = torch.randperm(SYMBOLS, generator=generator)
    texts = torch.randint(SYMBOLS, (steps, BATCH, TOKENS + 1), generator=generator)
    noisy = torch.rand(texts.shape, generator=generator) < NOISE
    for place in range(2, TOKENS + 1):
        texts[..., place] = torch.where(noisy[..., place], texts[..., place], successor[texts[..., place - 2]])
    return texts


def _flat(groups: Iterable[Parameters]) -> list[Tensor]:
    return [tensor for group in groups for tensor in group.values()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32", help="plain torch keeps float32")
    parser.add_argument("--moments", choices=["float32", "float16"], default="float16")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")

    start = time.perf_counter()
    parts, dtype = bundled(getattr(torch, options.moments)), getattr(torch, options.dtype)
    first, second = (train(parts, options.device, dtype, options.steps) for _ in range(2))
    plain = train(PLAIN, options.device, steps=options.steps)
    print("| steps | mean loss, bundled | plain torch | largest gap in a step |\n| --- | ---: | ---: | ---: |")
    for top in range(0, options.steps, WINDOW):
        ours, theirs = first.losses[top : top + WINDOW], plain.losses[top : top + WINDOW]
        gap = (ours - theirs).abs().max()
        print(f"| {top + 1}–{top + len(ours)} | {ours.mean():.4f} | {theirs.mean():.4f} | {gap:.1e} |")
    same = first.same_bits(second)
    verdict = "agree in every bit" if same else "DIFFER"
    print(f"\nThe losses and weights of two runs {verdict}. All three took {time.perf_counter() - start:.1f} s.")
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main())
