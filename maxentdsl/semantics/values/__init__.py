"""What expressions evaluate to: arrays over loops, tables, vectors and lazy graphs, with their operations."""
