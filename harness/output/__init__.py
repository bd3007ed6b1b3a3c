"""Renders results. The search itself never prints."""
