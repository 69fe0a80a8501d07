"""An additive model with pairs of columns, fitted from totals over cells of patients."""
