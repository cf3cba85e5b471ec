"""Customers and admins: links, passwords, sign-ins and limits."""
