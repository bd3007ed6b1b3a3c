"""A paged prefix cache. Imports numpy and the vocabulary; only the tensor layer imports torch."""
