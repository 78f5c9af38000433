"""The websocket inference server."""
