"""Plans a whole study: its graph of jobs, and what they ask for and cost."""
