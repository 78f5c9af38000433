"""Real rooms: from a capture or a splat file to an annotated scene."""
