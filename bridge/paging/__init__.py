"""From alerts to pages."""
