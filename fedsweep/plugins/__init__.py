"""Parts that users bring: from a file, a package, or an object in a notebook."""
