"""How work is run: array back ends, memory, threads, hashes, progress and safe writes."""
