"""The report: one self-contained page, its figures as files, and a summary in Markdown."""
