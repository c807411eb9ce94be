"""Linear maps that keep their structure: dense, sparse, indicator and factored."""
