"""The Results: their sentences, tables and figures."""
