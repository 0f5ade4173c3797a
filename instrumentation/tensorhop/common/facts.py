"""The kinds of fact in a journal. A fact is a plain tuple, which is the cheapest thing for a model's thread to make.

Its first item is its kind. The rest are the arguments of the method of that name in collector/fact_reader.py.
"""

from __future__ import annotations

from typing import Any, Optional, Sequence, Tuple

# Of one request
BEGAN, RESPONDED, NOTED, LOOKED, LEFT, ENDED = "began", "responded", "noted", "looked", "left", "ended"
# Of one of its calls
CALLED, ANSWERED, WAITED, UNAWAITED = "called", "answered", "waited", "unawaited"
# Of one execute
RETURNED, LOOP_RAN, AWAITED = "returned", "loop_ran", "awaited"
# Of the stub
OPEN, TURNED, RESTED, GAP = "open", "turned", "rested", "gap"

ON_CPU = (1, 0)  # DLPack's device type and number
DLPACK_CUDA = 2
READS = ("numpy", "numpy_error", "to_dlpack")
BUILDS = ("from_numpy", "from_dlpack")
MAX_CALLS = MAX_NOTES = 2000  # in one request
MAX_TEXT = 8192  # characters of an error or an id
RESPONSE_BUILT = -1  # among the places of the requests that a batch's code has read
# Less than this is Python's own overhead, and neither work nor a wait.
BRIEF_NS = 300_000

Fact = Tuple[Any, ...]
# What tells a tensor from others: its address, a hash of samples of its content, whether those samples differ, and a
# hash of what they leave out, if that was read. A GPU is never read, so there both hashes are 0.
Mark = Tuple[int, int, bool, Optional[int]]
# Name, dtype, shape, bytes, place, address, fingerprint and mark.
TensorFacts = Tuple[str, str, Sequence[int], int, Tuple[int, int], int, int, Optional[Mark]]
# The fields of source/positions.py's Frame.
FrameFacts = Tuple[str, int, int, int, int, int, int]
# The file that raised an exception, and its type. The fixed text of its message is looked for there.
Raiser = Tuple[str, str]
# The device that a call asked for, and the line that asked.
Preference = Tuple[str, Optional[str]]
