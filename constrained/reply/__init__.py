"""The streaming parser. It needs no tokenizer."""
