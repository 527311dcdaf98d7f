"""Progress and outcomes for a pile of unmarked episodes, some of which may have failed."""
