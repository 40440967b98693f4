class ServerUnavailable(Exception):
    """A server could not be installed or started. The message says why."""
