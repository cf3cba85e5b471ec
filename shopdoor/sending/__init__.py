"""The sender: what to submit and when, submitting it, and settling what stays unknown."""
