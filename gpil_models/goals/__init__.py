"""The goal test that the demos imply."""
