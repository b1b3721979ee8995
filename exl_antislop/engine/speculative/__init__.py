"""Speculative decoding: draft the next tokens, so that one forward pass can check several."""
