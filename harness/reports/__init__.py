"""Turn results into text, JSON, XML, HTML and code. Imports cases and files."""
