"""From held-out errors to a predictive distribution: noise, shape, totals and draws."""
