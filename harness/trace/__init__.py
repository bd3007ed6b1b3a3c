"""Replays a trace of real requests through a cache, with every read checked."""
