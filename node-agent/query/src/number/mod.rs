//! Arithmetic across the four number types.
