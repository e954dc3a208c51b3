"""Who may see the board."""
