"""Parses YAML into typed models, with source positions and diagnostics."""
