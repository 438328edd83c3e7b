"""What lets the GPU code run without a GPU."""
