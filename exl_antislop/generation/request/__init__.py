"""What a request asks for: its settings, its prompt as tokens, and the form that its reply may take."""
