"""Make, check and step environments, whatever their conventions."""
