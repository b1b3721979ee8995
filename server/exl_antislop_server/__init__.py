"""The websocket and HTTP front ends that `exl-antislop serve` starts. Its interface is the protocols, not Python."""
