"""Sampled text: prompts, shared and cached samples, and their files."""
