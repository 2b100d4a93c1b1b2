"""What goes into a prompt. Plain values in, decisions out."""
