"""What a load balancer's servers run, and how it reaches them."""
