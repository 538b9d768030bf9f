"""One round: state in, state and records out."""
