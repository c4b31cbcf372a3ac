"""Real Kubernetes clusters, and Ballast on them."""
