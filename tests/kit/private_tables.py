"""A private study's table and schema, in one call."""

from dataclasses import replace

from dsml_flower.study.keywords import study_with
from dsml_flower.tables.private.reading import read_privately
from dsml_flower.tables.private.schema import public_schema


def private_options(epsilon=1.0, **settings):
    return study_with({"epsilon": epsilon, **settings}).column_options()


def table_and_schema(source, **settings):
    """Read a data frame or a file under any keywords of a study. Epsilon is 1 unless it is given."""
    options = private_options(**settings)
    table = read_privately(source, replace(options, site="site"))
    return table, public_schema(options, table.origin.offered)
