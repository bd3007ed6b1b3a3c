"""The data: ops, cases, results, and their wording. Imports only the reference."""
