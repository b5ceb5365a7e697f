"""Hidden layers: their activations, how they are drawn, and how they are trained."""
