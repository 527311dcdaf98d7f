"""Demos and rollouts, and the buffers that hold them."""
