"""Words, and the overlap between a text and what a model wrote."""
