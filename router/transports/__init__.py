"""How a prompt enters an agent's conversation, and how we learn that it did."""
