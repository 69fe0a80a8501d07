"""Tables in a private study: a schema made from the settings alone, and a reading of each cell by itself."""
