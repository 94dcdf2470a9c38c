"""What every other package shares: elements, columns, chunks, nodes, keys, errors and options."""
