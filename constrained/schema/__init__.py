"""Tools and JSON Schema, checked and normalised into shapes."""
