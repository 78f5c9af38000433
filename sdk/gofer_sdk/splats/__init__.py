"""Gaussian splats: their files, and drawing them."""
