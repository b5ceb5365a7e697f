"""Users' files: finding the table in them, typing its columns, and writing results back."""
