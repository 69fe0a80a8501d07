"""Multiple imputation: chained equations across the sites, and the pooling of the models of their imputations."""
