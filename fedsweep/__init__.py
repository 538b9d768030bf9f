"""Federated-learning sweeps."""
