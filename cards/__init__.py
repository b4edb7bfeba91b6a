"""Dataset cards, and publishing to the Hub."""
