"""From one position's logits to a token: filters, penalties and grammars."""
