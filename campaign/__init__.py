"""Runs filebell through faults, and checks its promises from outside. See docs/guarantees.md."""
