"""Reaching stores: the connector protocol, shared connections and readable files."""
