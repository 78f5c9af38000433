"""Training data, networks and training of the `base` preset. `gofer_server.base` runs the result."""
