"""GeoTIFFs."""
