"""Why a problem has no solution: which constraints conflict, and what would end that."""
