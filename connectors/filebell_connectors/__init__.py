"""The connectors that ship with filebell."""
