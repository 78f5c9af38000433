"""Scripted experts that make demonstrations. They see true poses, so none is ever part of a scored run."""
