"""Policies played against the truth in virtual time, with no services."""
