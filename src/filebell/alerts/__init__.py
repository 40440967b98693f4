"""Sending alerts. Raising one is a row in the transaction of whoever found the fault."""
