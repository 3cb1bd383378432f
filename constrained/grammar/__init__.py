"""Format files and schemas, compiled into one IR, and that IR printed as EBNF."""
