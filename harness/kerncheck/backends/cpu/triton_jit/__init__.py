"""Has Triton compile its kernels for the GPU that the back end plays, and gives their PTX to the emulator."""
