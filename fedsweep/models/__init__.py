"""Networks. Each fits itself to the shape of the data."""
