"""Summaries of result rows. Every view draws on these, so that their numbers agree."""
