"""`gofer bench`, where Gofer is not installed and its six source folders are on PYTHONPATH."""

import sys

from gofer_runtime.cli import main

sys.exit(main(["bench", *sys.argv[1:]], {"bench": "gofer_bench.command"}))
