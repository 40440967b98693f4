"""What one client can ask of the server. docs/http.md states them."""

LARGEST_BODY = 256 * 1024
DEEPEST_BODY = 32
LARGEST_PAGE = 1000
MOST_PATHS = 1000
MOST_STREAMS = 100
MOST_WAITS = 20
MOST_CONNECTIONS = 500
PATIENCE = 60.0
"""Seconds for a client to send its request, or to take more of the answer."""
