"""Where a job's pages are saved, and where a rerun finds them again."""
