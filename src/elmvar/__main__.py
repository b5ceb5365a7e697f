"""``python -m elmvar`` is the same as ``elmvar``."""

import sys

from elmvar.cli import main

sys.exit(main())
