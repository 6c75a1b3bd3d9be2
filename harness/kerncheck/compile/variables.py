"""Which of a file's `__device__` variables its compiled code can reach."""

import re
from collections import Counter

# A variable whose initial value, if it has one, holds no address.
_DECLARATION = re.compile(
    r"^(?:\.visible |\.weak )?\.global \.align \d+ \.\w+ (\w+)(?:\[\d+\])?(?: = [\d{][^;(_]*)?;", re.M
)


def variables_used(ptx: str) -> list[str]:
    """Those that are named outside their declarations. NVRTC also declares every `constexpr` of a file, unused."""
    mentions = Counter(re.findall(r"\w+", ptx))
    return [name for name in _DECLARATION.findall(ptx) if mentions[name] > 1]
