def nearest(updates, keep: float = 0.6):
    """The mean of the updates that lie nearest the coordinate-wise median."""
    distances = (updates - updates.quantile(0.5, dim=0)).norm(dim=1)
    chosen = distances.argsort()[: max(1, round(keep * len(updates)))]
    return updates[chosen].mean(dim=0)
