"""Logs of a run, in MCAP."""
