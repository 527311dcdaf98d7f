"""Other people's benchmarks, as tasks named `SUITE/NAME`. Each needs the extra of its own name."""

# The module in this folder, and its `Suite`.
SUITES = {
    "metaworld": "MetaWorld",
    "robosuite": "Robosuite",
}
