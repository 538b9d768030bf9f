"""The results format and the store that writes it. Imports neither torch nor Ray."""
