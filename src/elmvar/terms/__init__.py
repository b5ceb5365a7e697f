"""The parts that a model is blended from, each with its own fit and update."""
