"""The command line.

Command modules import NumPy, polars and scikit-learn only inside their functions, so that help
comes at once.
"""

from elmvar.cli.app import main as main
