"""Runs generations on a model: `Engine`, its scheduler and jobs, the prefix cache, and drafting."""
