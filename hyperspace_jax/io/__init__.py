"""Reading users' tables and arrays; writing versioned, atomic files. Internal."""
