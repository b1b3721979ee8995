"""Speculative decoding: guess the next tokens, so that one forward pass can check several."""
