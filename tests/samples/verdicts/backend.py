import torch

import kerncheck

module = kerncheck.Module("small.cu")
kept = {}


def workspace(name, device):
    if (name, device) not in kept:
        kept[name, device] = torch.zeros(2**16, dtype=torch.int32, device=device)
    return kept[name, device]


def forward(x, phase, decode_space):
    x = x.contiguous()
    rows, cols = x.shape
    y = torch.empty(rows, device=x.device)
    splits = -(-cols // 1024)
    parts = torch.empty(rows, splits, device=x.device)
    if phase == "prefill":  # scratch: needs no clearing and leaves its parts behind
        scratch = workspace("main", x.device).view(torch.float32)
        module.launch("split_parts", (rows, splits), 128, x, scratch, cols)
        return scratch[: rows * splits].view(rows, splits).sum(-1)
    module.launch(
        "split_sum", (rows, splits), 128, x, parts, workspace(decode_space, x.device), y, cols
    )  # needs zeros, leaves zeros
    return y


def run_a(x, phase):
    return forward(x, phase, "tickets")


def run_b(x, phase):
    return forward(x, phase, "main")
