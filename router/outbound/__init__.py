"""All that the router sends out."""
