"""Demonstrations and their storage."""
