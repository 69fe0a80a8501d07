from dsml_flower.study.quantiles import knots_of as knots_of
