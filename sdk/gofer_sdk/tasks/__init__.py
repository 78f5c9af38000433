"""What the robot is asked to do, and how that is judged."""
