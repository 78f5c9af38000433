"""Generated rooms and their rendering."""
