"""What each framework's training loop accepts. Each module imports its framework, so import them late."""
