"""Pre-aggregators, one a file: what `before` lists."""
