"""One config file per paper. Each is plain data, and a copy of it works anywhere."""
