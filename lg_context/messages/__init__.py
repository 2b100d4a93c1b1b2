"""Reading and editing a single message, in any provider's form."""
