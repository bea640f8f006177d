"""What this machine has, and the most that it can do."""
