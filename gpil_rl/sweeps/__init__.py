"""`gpil sweep`: a grid of runs from a TOML file, on this machine or on a Ray cluster."""
