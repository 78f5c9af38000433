"""The robot: its description and kinematics, its messages and camera, and the MuJoCo twin."""
