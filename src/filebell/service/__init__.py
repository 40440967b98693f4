"""The engine put together: as `watch`, as `wait` and as a service."""
