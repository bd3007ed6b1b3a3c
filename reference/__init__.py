"""The vocabulary, the contracts and the spec. Imports only the standard library."""
