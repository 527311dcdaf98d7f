"""Reward models under Lightning, and their online phase."""
