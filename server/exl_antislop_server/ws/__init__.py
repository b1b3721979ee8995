"""The websocket protocol, and the two older dialects that share its socket."""
