"""The lowering to cvxpy, and the back ends that solve it. Importing a module here imports cvxpy."""
