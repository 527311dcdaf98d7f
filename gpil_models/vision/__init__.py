"""Frozen pretrained features of camera frames."""
