"""Two small models of simulated data, and a raster."""

import numpy as np
import polars as pl
import rasterio

from elmvar import ELMRegressor

rng = np.random.default_rng(0)
u, v, w = rng.random((3, 80))
noise = rng.normal(0, 0.1, 80)

sites = pl.DataFrame({"x": 100 * u, "y": 100 * v, "dist": w, "soil": ["Clay", "Sand"] * 40})
model = ELMRegressor(2, 8, coordinates=("x", "y"), random_state=0)
model.fit(sites, pl.Series("zinc", u + w + noise)).save("zinc.elm")
place = rasterio.Affine(10, 0, 0, 0, -10, 100)
with rasterio.open("dist.tif", "w", "GTiff", 10, 10, 1, "EPSG:28992", place, "float64") as raster:
    raster.write(rng.random((1, 10, 10)))

dates = np.datetime64("2024-05-29") + np.arange(80) % 8
gauges = pl.DataFrame({"lon": 6 + 5 * u, "lat": 45 + 3 * v, "date": dates})
model = ELMRegressor(2, 8, coordinates=("lon", "lat"), lonlat=True, random_state=0)
model.fit(gauges, pl.Series("rain", 2 + v + noise)).save("rain.elm")
