"""One EBNF file per model family. Data only."""
