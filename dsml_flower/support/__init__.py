"""Plumbing that every layer uses: errors and wording, files, cores, logging and serialisation."""
