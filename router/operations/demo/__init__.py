"""`router demo`: from label to merge, through real HTTP, git and tmux, on a seat that is thrown away."""
