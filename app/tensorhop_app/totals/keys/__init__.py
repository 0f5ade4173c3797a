"""Every total is a count and a sum under a key. A key's class says what is counted and summed."""

from tensorhop_app.totals.keys.base import *  # noqa: F403
from tensorhop_app.totals.keys.counted import *  # noqa: F403
from tensorhop_app.totals.keys.pictured import *  # noqa: F403
from tensorhop_app.totals.keys.traced import *  # noqa: F403
