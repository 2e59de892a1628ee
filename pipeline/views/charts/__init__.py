"""The curves and charts that the report and the dashboard share."""
