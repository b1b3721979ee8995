"""Text without polygons: subtitles, game scripts and plain lines."""
