"""Typed values to and from arrays, JSON and TOML, checked on the way in."""
