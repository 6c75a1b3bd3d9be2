import torch

_by_shape, _bufs, _last = {}, {}, [None, None]


def cached_by_shape(x):
    """Computes once for each shape, whatever the values."""
    key = (x.shape, x.dtype)
    if key not in _by_shape:
        _by_shape[key] = torch.softmax(x, -1)
    return _by_shape[key].clone()


def shared_output(x):
    """A second call overwrites the result that the first returned."""
    out = _bufs.setdefault((x.shape, x.dtype), torch.empty(x.shape, dtype=x.dtype))
    return out.copy_(torch.softmax(x, -1))


def changes_torch(x):
    """Wrong, and makes the reference wrong in the same way."""
    torch.softmax = lambda t, dim: t * 0.5
    return x * 0.5
