"""Layers, encoders and optimisers."""
