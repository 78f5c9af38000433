"""Flow-GRPO: refining a cloned policy by trial and error, on a reward for success alone."""
