"""What each PTX instruction means, as native code that carries it out for the 32 lanes of a warp at once."""
