"""What each op is: its numpy kernel and its shape rule, by family."""
