"""The VLK policy and its training."""
