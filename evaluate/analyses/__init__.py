"""The published analyses of a study, as tables and figures (docs/analyses.md)."""
