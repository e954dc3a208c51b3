"""The ward board: who is at risk now, why, and who has answered each alert."""
