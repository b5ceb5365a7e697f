"""The papers' variance forms, noise, the errors' shape, totals and draws."""
