"""From events to finished jobs."""
