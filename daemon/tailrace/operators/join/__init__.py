"""The join operator: a row for each pair of items with equal join values. Both sides have entries."""
