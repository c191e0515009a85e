"""`python -m hyperspace_jax` is the `hyperspace` command."""

import sys

from hyperspace_jax.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
