"""The properties, one concern to a file. Each raises `Violation`."""
