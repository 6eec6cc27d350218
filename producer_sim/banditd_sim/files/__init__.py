"""Reads the files that analysts export, rightly or not at all."""
