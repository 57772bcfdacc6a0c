"""`dmp serve`: live cases over HTTP. It needs the `serve` extra, and nothing in it is public."""
