"""Every public name of the layer."""

from .._binding import *  # noqa: F403
from .._environment import *  # noqa: F403
from .._errors import *  # noqa: F403
from .._options import *  # noqa: F403
from .._session import *  # noqa: F403
from .._values import *  # noqa: F403
