"""Benchmarks x models x attacks x settings, planned as one piece of work."""
