"""Estimator, gait and tracker: plain objects with no I/O and no clock."""
