"""The package's side of the protocols and libraries that tables are exchanged with."""
