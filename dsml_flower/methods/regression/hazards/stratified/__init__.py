"""The fits that are stratified by site, beside one with a shared baseline hazard."""
