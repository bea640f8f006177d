"""How long a call takes, and how surely that is known."""
