"""From listings to events."""
