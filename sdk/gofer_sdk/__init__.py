"""Scenes, motion, experts, datasets, models, training and evaluation."""
