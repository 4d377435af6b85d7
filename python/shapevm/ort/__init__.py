"""ONNX Runtime's Python interface, on ShapeVM. It needs no ONNX Runtime.

import shapevm.ort as ort
session = ort.InferenceSession("model.onnx")

After `install()`, `import onnxruntime` gives this module.
"""

from . import capi as capi
from ._binding import *  # noqa: F403
from ._environment import *  # noqa: F403
from ._environment import get_version_string
from ._errors import *  # noqa: F403
from ._install import install as install
from ._options import *  # noqa: F403
from ._session import *  # noqa: F403
from ._values import *  # noqa: F403

__version__ = version = get_version_string()
package_name = "shapevm"
cuda_version = ""
