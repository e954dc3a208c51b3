"""From a replay's scores and alerts to every figure of summary.json and the report."""
