"""Closed-loop runs and their reports."""
