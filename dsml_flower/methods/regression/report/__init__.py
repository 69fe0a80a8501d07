"""The regression's section of the report: its contents, tables, words and charts."""
