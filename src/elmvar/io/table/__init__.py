"""Finding the table in a file: its header, its rows, and the titles and totals round them."""
