"""Local SGD and scoring."""
