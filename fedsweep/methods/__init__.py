"""What decides each round: the contract, and the methods that are more than one fixed rule."""
