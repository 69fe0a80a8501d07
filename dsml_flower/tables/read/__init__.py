"""Reading a file, a data frame or arrays into raw columns."""
