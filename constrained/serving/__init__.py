"""What any server's adapter needs. A server masks in one process and parses in another."""
