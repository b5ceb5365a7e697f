"""The model of the simulated field trial, and some of its plots as a region."""

import numpy as np
import polars as pl

import elmvar

globals()["run_command"]("elmvar fit examples/plots.csv --target yield -o plots.elm")
model = elmvar.load("plots.elm")
plots = pl.read_csv("examples/plots-test.csv", try_parse_dates=True).head(30)
hectares, district, limit = np.linspace(1, 4, 30), np.repeat(["north", "south"], 15), 7
plots.with_columns(farm=district, area=hectares).write_csv("fields.csv")
cells = plots.with_columns(pl.col("irrigated") == "yes").select(*model.feature_names_in_)
treated_and_control = cells[[0, 0]].with_columns(irrigated=pl.Series([True, False]))
