"""What follows the chains: a model of each imputation, and their pooling by Rubin's rules."""
