"""Reference motion for training."""
