"""What particular providers need of a request, beyond the rules that every prompt obeys."""
