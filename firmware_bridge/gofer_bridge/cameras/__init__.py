"""Real cameras: where their frames come from, and how they are made to look like the ones a policy knows."""
