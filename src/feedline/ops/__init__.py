"""Operators, one file per family. A node and its behaviour stand together."""
