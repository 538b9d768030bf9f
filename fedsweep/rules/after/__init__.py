"""Server optimisers, one a file: what `server` names."""
