"""Finding what is doubtful in a table's values."""
