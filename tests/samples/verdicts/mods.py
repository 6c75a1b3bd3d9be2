import torch


class Scale(torch.nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.w, self.gain = torch.nn.Parameter(torch.full((8,), 1.5)), gain

    def forward(self, x):
        return x * (self.w.detach() + self.gain * (self.w - self.w.detach()))


right, wrong = Scale(1), Scale(5)  # the same forward; `wrong` gives w five times its gradient
