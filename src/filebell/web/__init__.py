"""The HTTP API, the monitor and the metrics. Imported only when `[http]` is set."""
