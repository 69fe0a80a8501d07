"""One thread at a time in Python's parser, which NumPy also uses for the header of each array that it loads.

Python 3.11 keeps one count of the parser's depth for all threads. If a garbage collection lets another thread in
meanwhile, `ast.parse` fails with "SystemError: AST constructor recursion depth mismatch".
"""

import threading

PARSER_LOCK = threading.RLock()
