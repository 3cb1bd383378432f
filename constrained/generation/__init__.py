"""A speculative decoding loop for transformers models."""
