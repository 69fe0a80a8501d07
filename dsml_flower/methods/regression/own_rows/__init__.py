"""What every handler of a regression needs of its site's rows."""
