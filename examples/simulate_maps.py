"""Write the simulated files of the mapping and network tutorials into the current folder.

The polygons carry the true means, so that the results can be checked.
"""

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
from scipy.ndimage import gaussian_filter
from shapely import box

UTM = "EPSG:32632"
rng = np.random.default_rng(0)


def patches(shape: tuple[int, ...], smoothing: float | tuple[float, ...]) -> np.ndarray:
    field = gaussian_filter(rng.normal(size=shape), smoothing, mode="wrap")
    return field / field.std()


# Soil carbon in t/ha depends on the height and the place. The north-east corner was not sampled.
rows, columns = np.indices((80, 120))
east, north = 500_050 + 100 * columns, 5_207_950 - 100 * rows
height = 600 + 150 * np.sin(columns / 14) * np.cos(rows / 11) + 2 * rows
carbon = 60 + 0.1 * (height - 600) + 8 * patches(height.shape, 5)
lake = np.hypot(columns - 30, 1.6 * (rows - 55)) < 11
corner = rasterio.Affine(100, 0, 500_000, 0, -100, 5_208_000)
with rasterio.open("height.tif", "w", "GTiff", 120, 80, 1, UTM, corner, "float64") as raster:
    raster.write(np.where(lake, np.nan, height), 1)

sampled = rng.choice(np.flatnonzero(~lake & ((east < 508_500) | (north < 5_205_000))), 300, False)
points = gpd.points_from_xy(east.flat[sampled], north.flat[sampled], crs=UTM)
measured = {"carbon": (carbon.flat[sampled] + rng.normal(0, 2, 300)).round(1)}
gpd.GeoDataFrame(measured, geometry=points).to_file("samples.gpkg")

halves = {"west": east < 506_000, "east": east > 506_000}
gpd.GeoDataFrame(
    {"farm": list(halves), "truth": [carbon[half & ~lake].mean() for half in halves.values()]},
    geometry=[box(left, 5_200_000, left + 6000, 5_208_000) for left in (500_000, 506_000)],
    crs=UTM,
).to_crs("EPSG:4326").to_file("farms.gpkg")

# Daily dust in µg/m³ at 30 stations: weather that passes over a pattern that lasts.
days = pd.date_range("2024-01-01", "2024-02-29")
lat, lon = np.meshgrid(51.95 - np.arange(40) / 10, 7.05 + np.arange(60) / 10, indexing="ij")
dust = 25 + 3 * patches(lat.shape, 8) + 5 * patches((len(days), *lat.shape), (1.5, 10, 10))
sites = rng.choice(lat.size, 30, False)
readings = dust.reshape(len(days), -1)[:, sites] + rng.normal(0, 1.5, (len(days), 30))
pd.DataFrame(
    {
        "lon": np.tile(lon.flat[sites], len(days)).round(2),
        "lat": np.tile(lat.flat[sites], len(days)).round(2),
        "date": days.repeat(30),
        "dust": readings.ravel().round(1),
    }
).to_csv("stations.csv", index=False)

regions = {"north": lat > 50, "south": lat < 50}
truth = {
    f"true_{days[days.month == month][0]:%b}".lower(): [
        np.average(dust[days.month == month].mean(axis=0), weights=inside * np.cos(np.radians(lat)))
        for inside in regions.values()
    ]
    for month in (1, 2)
}
outlines = [box(7, 50, 13, 52), box(7, 48, 13, 50)]
layer = gpd.GeoDataFrame({"region": list(regions), **truth}, geometry=outlines, crs="EPSG:4326")
layer.to_file("regions.gpkg")
