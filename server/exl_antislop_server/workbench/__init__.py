"""What the page asks of Python: the command line's own readers and lettering, on files that are sent and not kept."""
