"""The processes that drive the control core in real time."""
