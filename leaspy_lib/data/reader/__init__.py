"""From a file or a DataFrame to the fields of a cohort: cells, then the shape of the table, then roles."""
