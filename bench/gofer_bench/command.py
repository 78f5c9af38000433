"""Run one benchmark, beside its baseline. Timings need otherwise idle cores."""

import argparse
import dataclasses
import importlib

from gofer_bench.rows import table
from gofer_runtime.cli import Parser, Report, summary

_NAMES = (
    *("all", "estimator", "faults", "generate", "gpu", "inference", "link", "motion"),
    *("pointing", "replan", "rollout", "serve", "soak", "splats", "tick", "tracker", "train"),
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "\n".join(f"  {name:11}{summary(f'gofer_bench.{name}')}" for name in _NAMES)
    parser.add_argument("name", choices=_NAMES, metavar="NAME")
    parser.add_argument("options", nargs=argparse.REMAINDER, help="see `gofer bench NAME --help`")


def run(arguments: argparse.Namespace) -> Report:
    module = importlib.import_module(f"gofer_bench.{arguments.name}")  # only this one: some need torch, others MuJoCo
    module.configure(parser := Parser(prog=f"gofer bench {arguments.name}", description=module.__doc__))
    rows = module.run(parser.parse_args(arguments.options))
    return Report({"rows": [dataclasses.asdict(row) for row in rows]}, table(rows))
