"""What the connectors for remote stores with real folders share."""
