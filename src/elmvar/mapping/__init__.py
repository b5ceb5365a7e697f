"""Maps: points and polygons, rasters, the cells of a grid, and means by zone."""
