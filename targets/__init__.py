"""Adapters: the implementation, the spec, the engines and the planted bugs. Imports anything."""
