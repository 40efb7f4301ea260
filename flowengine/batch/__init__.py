"""One run a row: reading the rows, finding their runs again, and writing the results."""
