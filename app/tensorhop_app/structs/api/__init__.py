"""The answers of the HTTP API, which docs/api.md describes and /api/v1/openapi.json gives as a schema.

The store and the command line read these from other releases too. So a key that is added after a release needs a
default, and a word such as a state or a cause is a `str`, which also takes a word that a later release adds.
"""

from tensorhop_app.structs.api.base import *  # noqa: F403
from tensorhop_app.structs.api.detail import *  # noqa: F403
from tensorhop_app.structs.api.findings import *  # noqa: F403
from tensorhop_app.structs.api.graph import *  # noqa: F403
from tensorhop_app.structs.api.latency import *  # noqa: F403
from tensorhop_app.structs.api.pipelines import *  # noqa: F403
from tensorhop_app.structs.api.problems import *  # noqa: F403
from tensorhop_app.structs.api.profile import *  # noqa: F403
from tensorhop_app.structs.api.status import *  # noqa: F403
from tensorhop_app.structs.api.summary import *  # noqa: F403
from tensorhop_app.structs.api.timeline import *  # noqa: F403
from tensorhop_app.structs.api.trace import *  # noqa: F403
