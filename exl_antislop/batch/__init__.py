"""Runs a data set of prompts, on this machine or on a Ray cluster, and resumes where it stopped."""
