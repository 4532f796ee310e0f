"""Speed, scale and accuracy measurements. Run each with `python -m benchmarks.<name>`."""
