"""One module per family of methods. Each has a `build(setup)` that returns a `Method`."""
