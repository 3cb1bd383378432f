"""The lazy automaton over bytes that masks, drafts and the parser all walk."""
