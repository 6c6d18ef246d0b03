"""`mandate report`: what was traded, what it made, and how near it came to each limit."""
