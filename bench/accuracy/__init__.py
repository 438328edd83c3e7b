"""`mlpcore bench --tables`: test error and fit time on real tables, beside other models."""
