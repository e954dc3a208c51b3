"""From a chart to a risk and its reasons."""
