"""The highest rate at which an inference server answers both on time and correctly."""
