"""Every source, operator and function, through every way in, beside its best peer."""
