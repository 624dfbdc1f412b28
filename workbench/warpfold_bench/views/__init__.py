"""Ways to look at runs: terminal summaries, the live dashboard, the explorer, reports and exports."""
