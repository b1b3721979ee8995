"""Token bytes and chat templates. The tokenizer inside a GGUF file is part of the llama.cpp backend."""
