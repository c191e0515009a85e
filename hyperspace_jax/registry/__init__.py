"""Parts by name: ours, and those that users register."""
