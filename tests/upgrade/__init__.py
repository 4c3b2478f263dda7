"""What the released commit stored opens whole, and its workers run beside today's."""
