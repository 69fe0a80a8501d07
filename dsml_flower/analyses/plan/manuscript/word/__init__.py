"""The manuscript as a Word file. These modules need python-docx, and so are imported late."""
