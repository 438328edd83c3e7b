"""Networks from other libraries. Each source is read into steps, and the steps become layers."""
