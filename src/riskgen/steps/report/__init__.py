"""These steps write the tables, the figures and the report."""
