"""`python -m gofer_runtime` is the `gofer` command."""

import sys

from gofer_runtime.cli import main

if __name__ == "__main__":
    sys.exit(main())
