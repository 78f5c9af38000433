"""The robot side: the control core, the daemon that drives it, the wire protocol and the bundle format."""
