import torch


def nearest(updates, keep: float = 0.6):
    """The mean of the updates that lie nearest the coordinate-wise median."""
    updates = updates.double()
    distances = (updates - updates.quantile(0.5, dim=0)).norm(dim=1)
    chosen = distances.argsort()[: max(1, round(keep * len(updates)))]
    return torch.mean(updates[chosen], dim=0).float()
