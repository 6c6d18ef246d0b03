"""What is known of the account, as a value. It touches no file, socket or clock."""
