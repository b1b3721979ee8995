"""Settings in, events out: the sampler, the one generation loop and the model thread."""
