"""What a fitted model has learnt: importance, gradients, Shapley values and Sobol indices."""
