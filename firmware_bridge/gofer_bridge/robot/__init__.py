"""The Unitree G1's figures and kinematics."""
