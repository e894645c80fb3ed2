"""Presets and experiments, as data."""
