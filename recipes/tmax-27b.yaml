# The 27B verifier trains on the 9B corpus (paper, B.3), so nothing is collected or bought again.
model: allenai/tmax-27b
corpus_from: data/tmax-9b
generator:
  base_url: http://127.0.0.1:8000/v1
eval:
  benchmark: terminalbench-lite
  harbor:
    python_path: [../tmax]   # a clone of github.com/hamishivi/tmax, for Vanillux2
