"""The process that the user starts: it decides what is left to do, hands it out, and stores what comes back."""
