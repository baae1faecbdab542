"""What every process needs: its home, signs of life, errors and the terminal."""
