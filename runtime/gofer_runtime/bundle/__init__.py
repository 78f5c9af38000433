"""Bundles: a folder with `manifest.json` and ONNX files, which says all that is needed to run them."""

from pathlib import Path

SHIPPED = Path(__file__).parents[1] / "bundles"
